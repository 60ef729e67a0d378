"""Invariants over the whole catalogue. A new check needs a row in FIRES."""

import re
from pathlib import Path

import pytest

from gpucheck.checks.catalogue import CHECKS
from gpucheck.cli.reference import as_markdown
from tests.checks.synthetic import HEALTHY, WRONG, error, findings_of, ok

NO_CUDA = {"gpus": [], "cublas": {}, "cuda.version": {}}
NO_DRIVER = {**NO_CUDA, "cuda": {"library": error()}, "nvml": {"library": error(), "init": error(12)}}
NODE, SEARCH = "system.node.value", "xla.searches.value.0"

FIRES = {
    "job.python": {"target.start_failure": "it exited with status 127"},
    "driver.gpu": {**NO_DRIVER, NODE: {}},
    "driver.module": {**NO_DRIVER, f"{NODE}.module_version": None},
    "driver.container": {**NO_DRIVER, f"{NODE}.container": "docker"},
    "driver.library": {**NO_CUDA, "cuda.init": error(34)},
    "driver.access": {**NO_CUDA, "cuda.init": error(100), f"{NODE}.device_files": {"/dev/nvidiactl": "denied"}},
    "driver.uvm": {**NO_CUDA, "cuda.init": error(999), f"{NODE}.uvm_loaded": False},
    "driver.fabric": {**NO_CUDA, "cuda.init": error(802)},
    "driver.nvml": {"nvml.init": error(999), "nvml.count": {}},
    "cuda.init": {**NO_CUDA, "cuda.init": {"state": "hung"}},
    "cuda.visible": {"job.gpus": 2},
    "cuda.context": {"gpus.0.cuda.context": error(999)},
    "cuda.memory": {"gpus.0.cuda.memory": WRONG},
    "cuda.kernel": {"gpus.0.cuda.kernel": WRONG},
    "cublas.library": {"cublas.version": error()},
    "cublas.handle": {"gpus.0.cublas.handle": error(1)},
    "cublas.product": {"gpus.0.cublas.product": WRONG},
    "torch.import": {"torch.imported.build": error()},
    "torch.build": {"torch.imported.build": ok({"version": "2.5.1+cpu"})},
    "torch.device": {"gpus.0.torch.device": error()},
    "torch.matmul": {"gpus.0.torch.matmul": WRONG},
    "torch.conv": {"gpus.0.torch.conv": error()},
    "torch.backward": {"gpus.0.torch.backward": WRONG},
    "rpc.start": {"rpc.leader": {"start": {"state": "hung"}}},
    "rpc.call": {"rpc.leader": {"start": ok(), "call": error()}},
    "rpc.autograd": {"rpc.leader.autograd": WRONG},
    "rpc.optimizer": {"rpc.leader.optimizer": WRONG, "rpc.leader.shutdown": {}},
    "rpc.shutdown": {"rpc.peer.shutdown": {"state": "crashed"}},
    "rpc.interfaces": {"job.variables.GLOO_SOCKET_IFNAME": "ib0"},
    "rpc.rendezvous": {"job.variables.MASTER_ADDR": "gone", "rpc.network.master": error()},
    "tensorflow.import": {"tensorflow": {"imported": {"build": error()}}},
    "tensorflow.build": {"tensorflow.imported.build.value.cuda": False},
    "tensorflow.devices": {"gpus.0.tensorflow": {"devices": ok(["CPU"])}},
    "tensorflow.op": {"gpus.0.tensorflow.op": WRONG},
    "libdevice.file": {f"{SEARCH}.libdevice.0.state": "empty", "tensorflow.xla.compile": error()},
    "libdevice.variables": {"xla.variables": ok([{"path": "/typo", "why": "XLA_FLAGS", "state": "no_folder"}])},
    "libdevice.ptxas": {f"{SEARCH}.ptxas.0.state": "refused", "tensorflow.xla.compile": error()},
    "libdevice.compile": {"tensorflow.xla.compile": error()},
    "cpu.cores": {"cpu.cores.value.affinity": [3]},
    "cpu.contention": {"cpu.windows": ok([{"share": 0.4}] * 6)},
    "cpu.wait": {"cpu.windows": ok([{"share": 1.0, "iowait": 0.6}] * 6)},
    "cpu.threads": {"job.variables.OMP_NUM_THREADS": "64"},
}


@pytest.mark.parametrize("check_id", CHECKS)
def test_every_check_is_quiet_on_a_healthy_node(check_id):
    assert {finding.status for finding in findings_of({}, only=check_id)} == {"pass"}


@pytest.mark.parametrize("check_id", CHECKS)
def test_every_check_fires_alone_with_an_owner_and_a_fix(check_id):
    findings = findings_of(FIRES[check_id])
    (problem,) = [finding for finding in findings if finding.status not in ("pass", "skip")]
    assert (problem.id, problem.status in ("warn", "fail")) == (check_id, True)
    assert problem.owner
    assert problem.fix
    assert {finding.caused_by for finding in findings} <= {None, check_id}


@pytest.mark.parametrize("cause", CHECKS)
def test_under_any_selection_a_skip_points_at_a_reported_problem(cause):
    for name in {*CHECKS, *(check.group for check in CHECKS.values())}:
        for findings in (findings_of(FIRES[cause], only=name), findings_of(FIRES[cause], skip=name)):
            problems = {finding.id for finding in findings if finding.status not in ("pass", "skip")}
            assert {finding.caused_by for finding in findings} <= {None, *problems}
            assert not [finding for finding in findings if "bug in gpucheck" in finding.summary]


def steps(document, path=""):
    items = (
        document.items() if isinstance(document, dict) else enumerate(document) if isinstance(document, list) else ()
    )
    for key, value in items:
        yield from [f"{path}{key}"] if isinstance(value, dict) and "state" in value else steps(value, f"{path}{key}.")


@pytest.mark.parametrize("state", ["error", "crashed", "killed", "hung", "timed_out", "not_run"])
def test_no_outcome_of_any_step_breaks_a_check(state):
    for path in steps(HEALTHY):
        for finding in findings_of({path: {"state": state, "message": "why"}}):
            assert "bug in gpucheck" not in finding.summary, (path, finding)
            assert bool(finding.owner) == (finding.status in ("warn", "fail")), (path, finding)


def test_ids_and_descriptions():
    for check in CHECKS.values():
        assert re.fullmatch(r"[a-z]+\.[a-z_]+", check.id)
        assert check.description
        assert all(list(CHECKS).index(earlier.id) < list(CHECKS).index(check.id) for earlier in check.after)


def test_the_manuals_page_is_current():
    page = Path(__file__).parents[2] / "docs/checks.md"
    assert page.read_text() == as_markdown(list(CHECKS.values())), "gpucheck checks --format markdown >docs/checks.md"
