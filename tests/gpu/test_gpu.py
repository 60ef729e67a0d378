"""The gpu group on real hardware, with nvidia-smi as the referee. Use a GPU that is idle and yours."""

import subprocess
import sys

import pytest

from tests.gpu.test_hardware import CHECKOUT, check

pytestmark = pytest.mark.gpu

HOLD_HALF = """
import ctypes, sys
from probes.nvidia.libcuda import Driver
driver = Driver()
half = driver.enter_context(0)["free"] // 2
driver.call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(half))
print("held", flush=True)
sys.stdin.read()
"""
# A driver may lack a reading or refuse it. Any other error means that the call is wrong.
EXPECTED_GAPS = (3, 4, 13)


def test_an_idle_gpu_is_healthy_and_every_call_is_understood():
    run = check("--only", "gpu")
    assert (run.problems, set(run.statuses("gpu.present"))) == ([], {"pass"})
    for board in run.facts["nvml_gpus"]:
        errors = {name: step for name, step in board.items() if name != "log" and step["state"] != "ok"}
        errors.pop("recovery", None)  # an older driver calls an unknown field an invalid argument
        assert {name: step for name, step in errors.items() if step.get("code") not in EXPECTED_GAPS} == {}


def test_readings_agree_with_nvidia_smi():
    for board in check("--only", "gpu").facts["nvml_gpus"]:
        query = ["--query-gpu=pci.bus_id,temperature.gpu", "--format=csv,noheader"]
        answer = subprocess.check_output(["nvidia-smi", "-i", board["identity"]["value"]["uuid"], *query], text=True)
        bus_id, celsius = answer.lower().split(",")
        assert board["address"]["value"] in bus_id
        assert abs(board["temperature"]["value"]["celsius"] - int(celsius)) <= 10


def test_half_the_memory_held_warns_but_not_a_passive_run(monkeypatch):
    holder = [sys.executable, "-c", HOLD_HALF]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=CHECKOUT) as process:
        assert process.stdout.readline() == "held\n"
        for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"):  # so that the holder is not of this job
            monkeypatch.delenv(name, raising=False)
        active, passive = check("--only", "gpu"), check("--passive", "--only", "gpu")
    assert [problem[0] for problem in active.problems] == ["gpu.occupancy"]
    assert passive.problems == []
