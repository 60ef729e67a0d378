"""`debug` on real device asserts. Set GPUCHECK_PYTHON to an environment with a CUDA build of torch."""

import json
import os
import subprocess
import sys

import pytest

from tests.gpu.test_hardware import CHECKOUT
from tests.launch.supervised import healthy
from tests.launch.supervised.conftest import PRELUDE
from tests.launch.supervised.faulty import FAULTS

pytestmark = pytest.mark.gpu

ON_THE_GPU = 'torch.set_default_device("cuda")\n'
ASSERTS = (
    "a token beyond the table",
    "a label that was overwritten",
    "a pixel's label",
    "padding given to gather",
    "indexing after a mask",
    "one_hot",
    "a row that a mask emptied",
    "a row of logits wholly masked",
    "scores given to binary cross-entropy",
)
SILENT = ("duplicates in a matrix that claims to have none", "a slope that is not finite", "detach")


@pytest.fixture(scope="module")
def python():
    chosen = os.environ.get("GPUCHECK_PYTHON") or sys.executable
    path = os.path.join(chosen, "bin/python") if os.path.isdir(chosen) else chosen
    if subprocess.run([path, "-c", "import torch; assert torch.cuda.is_available()"], capture_output=True).returncode:
        pytest.skip("needs a CUDA build of torch")
    return path


@pytest.fixture
def run(python, tmp_path):
    """Gives the plain run, the run under debug, and the latter's findings."""

    def both(program):
        (tmp_path / "t.py").write_text(PRELUDE + program + "\ntorch.cuda.synchronize()\n")
        debug = [sys.executable, "-m", "gpucheck", "debug", "--save", tmp_path / "r.json", "--"]
        commands = ([*start, python, tmp_path / "t.py"] for start in ([], debug))
        plain, checked = (subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True) for command in commands)
        return plain, checked, json.loads((tmp_path / "r.json").read_text())["findings"]

    return both


@pytest.mark.parametrize("name", ASSERTS + SILENT)
def test_the_answer_is_the_cpus_and_comes_before_the_assert(run, name):
    program, (finding_id, *_) = FAULTS[name]
    plain, checked, findings = run(ON_THE_GPU + program)
    assert name in SILENT or "device-side assert" in plain.stderr
    assert "device-side assert" not in checked.stderr
    assert [one["id"] for one in findings] == [finding_id]
    assert findings[0]["frame"].endswith("# began")


def test_a_tensor_left_on_the_cpu(run):
    _, _, findings = run("bias = torch.ones(3)  # began\ntorch.ones(3).cuda() + bias")
    assert findings[0]["id"] == "code.wrong_device"
    assert findings[0]["frame"].endswith("# began")


def test_a_healthy_program_with_a_cuda_graph(run):
    plain, checked, findings = run(healthy.CUDA_GRAPH)
    assert (checked.returncode, findings) == (0, [])
    assert checked.stdout == plain.stdout != ""
