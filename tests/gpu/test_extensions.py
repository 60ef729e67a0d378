"""Set GPUCHECK_PYTHON to an environment with a CUDA build of torch, and with the extensions to be covered."""

import pytest

from tests.domains.cases.extensions import IDS
from tests.gpu.test_hardware import check

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def run():
    finished = check("--only", "torch,jit", "--deep")
    if finished.statuses("torch.build") != ["pass"]:
        pytest.skip("needs a CUDA build of torch")
    return finished


@pytest.mark.parametrize("check_id", [*IDS.values(), "torch.bf16", "jit.libcuda", "jit.compile"])
def test_real_work(run, check_id):
    finding = run.one(check_id)
    if finding["status"] == "skip" and not finding["caused_by"]:
        pytest.skip(finding["summary"])
    assert finding["status"] == "pass", run.text(check_id)


def test_torch_compile_really_needs_the_compiler(run):
    if run.statuses("jit.compile") != ["pass"]:
        pytest.skip("needs a working torch.compile")
    broken = check("--only", "jit.compiler,jit.compile", env={"CC": "/bin/false"})
    assert broken.problems == [("jit.compiler", "fail", "environment")]
    assert broken.one("jit.compile")["caused_by"] == "jit.compiler"
