"""A hang or crash in one probe costs no other its result, and the report comes inside --timeout."""

import pytest

from tests import parts
from tests.standin.node import GPUCHECK


def broken_torch(environment, code):
    package = parts.site_packages(environment) / "torch"
    package.mkdir()
    (package / "__init__.py").write_text("import ctypes, os, subprocess, sys, time\n" + code)
    return environment


def test_driver_call_that_hangs_for_a_minute_fails_and_that_gpu_is_left_alone(node):
    run = node.equip(2, "gpu0.cuDevicePrimaryCtxRetain=hang").check()
    assert run.problems == [("cuda.context", "fail", "site")]
    assert "no answer after 60 s" in run.text("cuda.context")
    assert run.statuses("cublas.product") == ["skip", "pass"]
    assert node.calls().count("cuDevicePrimaryCtxRetain 0") == 1


def test_hung_driver_with_a_short_timeout_is_undecided_and_rpc_still_runs(node):
    node.equip(2, "cuInit=hang nvmlInit=hang")
    run = node.check("--python", parts.cpu_torch(), "--timeout", 12, "--skip", "cpu.contention,cpu.wait", cpu=True)
    assert (run.status, run.problems) == (3, [("cuda.init", "unknown", None)])
    assert run.statuses("rpc.shutdown") == run.statuses("cpu.cores") == ["pass"]
    assert node.calls().count("cuInit -1") == 1


def test_one_hung_gpu_does_not_hold_up_torch_on_the_other(node, gpu_torch):
    node.equip(2, "gpu0.cuLaunchKernel=hang")
    run = gpu_torch("--timeout", 12, "--skip", "rpc")
    assert run.problems == [("cuda.kernel", "unknown", None)]
    assert run.statuses("torch.backward") == run.statuses("cublas.product") == ["skip", "pass"]


def test_hung_nvml_does_not_cost_the_cuda_results(node):
    run = node.equip(1, "nvmlInit=hang").check("--timeout", 5)
    assert (run.problems, run.statuses("cublas.product")) == ([("driver.nvml", "warn", "site")], ["pass"])


def test_crashing_driver(node):
    run = node.equip(1, "cuInit=segv").check()
    assert (run.problems, "SIGSEGV" in run.text("cuda.init")) == ([("cuda.init", "fail", "site")], True)


@pytest.mark.parametrize(
    ("code", "status", "says"),
    [
        ("time.sleep(999)", "unknown", "Importing torch had not finished"),
        ("while True: print('x' * 9999)", "unknown", "Importing torch had not finished"),
        ("os.kill(os.getpid(), 9)", "unknown", "host memory"),
        ("ctypes.string_at(0)", "fail", "SIGSEGV"),
        ("print('Illegal state', file=sys.stderr, flush=True); os.abort()", "fail", "Illegal state"),
        ("subprocess.Popen(['sleep', '999']); os._exit(0)", "fail", "exited with status 0"),
        ("sys.exit('no licence')", "fail", "no licence"),
        ("import numpy", "fail", "No module named 'numpy'"),
    ],
)
def test_sick_import(node, environment, code, status, says):
    run = node.check("--python", broken_torch(environment, code), "--timeout", 4)
    assert [problem[:2] for problem in run.problems] == [("torch.import", status)]
    assert says in run.text("torch.import")
    assert run.one("rpc.start")["caused_by"] == "torch.import"
    assert run.statuses("cublas.product") == ["pass"]


def test_python_that_never_starts_still_gets_the_node_checked(node, environment):
    (parts.site_packages(environment) / "slow.pth").write_text("import time; time.sleep(999)")
    run = node.check("--python", environment, "--timeout", 5)
    assert (run.problems, run.statuses("cuda.kernel")) == ([("job.python", "unknown", None)], ["pass"])


@pytest.mark.parametrize("signal", ["KILL", "TERM", "INT"])
def test_probes_die_with_gpucheck(node, signal):
    node.equip(2, "cuLaunchKernel=hang")
    process = node.execute("timeout", "--foreground", "-s", signal, "2", GPUCHECK, "--skip", "cpu")
    assert "cuLaunchKernel 1" in node.calls()  # execute() has asserted that no process or file is left
    assert "Traceback" not in process.stderr


def test_unneeded_probes_do_not_start(node, environment):
    marker = node.folder / "imported"
    run = node.check("--python", broken_torch(environment, f"open({str(marker)!r}, 'w')"), "--only", "driver")
    assert (run.status, marker.exists()) == (0, False)
    assert not [call for call in node.calls() if "Ctx" in call]
