"""The files in examples/, run by a real Slurm."""

import tarfile
from pathlib import Path

import pytest

from tests.lab.cluster import until

EXAMPLES = Path(__file__).parents[1] / "examples"
BROKEN = "gpu2.uncorrected=3"
BUSY = "mode=3 holder=1 used_mib=15350 busy=100 celsius=95"


@pytest.fixture
def drain(lab):
    """The example, with the lab's gpucheck in place of the site's."""
    path = lab.folder / "drain-if-broken.sh"
    path.write_text((EXAMPLES / path.name).read_text().replace("/opt/gpucheck", str(lab.folder)))
    path.chmod(0o755)
    return path


def as_slurmd(lab, script, node, **variables):
    bare = dict.fromkeys(lab.env) | {"SLURMD_NODENAME": node}
    return lab.run([script], on=node, root=True, env=bare | variables)


def drained(lab):
    return dict(line.split(" ", 1) for line in lab.ask("sinfo -hN --states=drain -o '%N %E'").splitlines())


def test_the_prolog_drains_a_broken_node_and_the_job_runs_on_a_busy_one(lab, drain):
    lab.restart("SchedulerParameters=batch_sched_delay=0,sched_interval=1,nohold_on_prolog_fail")
    lab.hook("prolog", drain)
    lab.equip("gpu01", BROKEN)  # not the GPU that the job is given
    lab.equip("gpu02", BUSY)
    job = lab.sbatch("--gres=gpu:1 --open-mode=append", "hostname").wait()
    assert (job.state, job.output.split()[-1]) == ("COMPLETED", "gpu02")
    assert list(drained(lab)) == ["gpu01"]
    assert drained(lab)["gpu01"].startswith("gpucheck: gpu.ecc GPU-5e1c0002: ")


def test_the_health_check_drains_a_broken_node(lab, drain):
    lab.hook("health", drain)
    lab.equip("gpu03", "cuInit=802")
    lab.restart("HealthCheckInterval=300", wait=False)  # it also runs when slurmd starts
    assert until(lambda: drained(lab), "a drain")["gpu03"].startswith("gpucheck: driver.fabric")


@pytest.mark.parametrize("scenario", [BUSY, "cuInit=2"])
def test_a_busy_node_is_not_drained(lab, drain, scenario):
    lab.equip("gpu01", scenario)
    lab.ask("mount -o remount,size=4k /dev/shm && head -c 4096 /dev/zero >/dev/shm/taken", on="gpu01", root=True)
    done = as_slurmd(lab, drain, "gpu01")
    assert (done.returncode, done.stderr, drained(lab)) == (0, "", {})


def test_a_persons_reason_stays(lab, drain):
    lab.equip("gpu01", BROKEN)
    lab.ask("scontrol update NodeName=gpu01 State=DRAIN Reason='new fans on Monday'", root=True)
    assert as_slurmd(lab, drain, "gpu01").returncode == 1
    assert drained(lab) == {"gpu01": "new fans on Monday"}


def test_root_runs_nothing_of_a_users(lab, drain):
    """Slurm passes none of these variables to a hook, but `sudo -E` or a wrapper might."""
    marks = lab.home / "marks"
    for program in ("python", "python3", "env", "sort", "sinfo", "scontrol", "nvidia-smi", "dmesg", "ldconfig"):
        lab.write(f"bin/{program}", f"#!/bin/sh\necho {program} >>{marks}\n")
    for module in ("sitecustomize", "json", "ctypes", "pynvml", "psutil"):
        lab.write(f"{module}.py", f"open('{marks}', 'a').write('{module}')")
    lab.write(".config/gpucheck.toml", 'skip = ["gpu"]')
    users = {"PATH": lab.home / "bin", "HOME": lab.home}
    lab.equip("gpu01", BROKEN)

    passive = [lab.folder / "bin/gpucheck", "--passive", "--format=nagios"]
    assert "site fail gpu.ecc" in lab.run(passive, on="gpu01", root=True, env=users).stdout
    as_slurmd(lab, drain, "gpu01", **users, PYTHONPATH=lab.home, GPUCHECK_PYTHON=lab.home / "bin/python")
    assert "gpu.ecc" in drained(lab)["gpu01"]
    assert not marks.exists()

    lab.run([*passive[:1], "--only=job.python"], on="gpu01", env=users)
    assert "python" in marks.read_text()  # so the trap does work


def test_the_batch_script_leaves_a_ticket_and_moves_on(lab):
    lab.equip("gpu01", "gpu1.cuLaunchKernel=wrong")
    lab.write("train.py", "import os; print('trained on', os.uname().nodename)")
    job = lab.sbatch("", (EXAMPLES / "train.sbatch").read_text()).wait()
    assert (job.state, job.field("RestartCnt")) == ("COMPLETED", "1"), job.output
    assert "cuda.kernel" in job.output
    assert job.output.endswith("trained on gpu02\n")
    (ticket,) = lab.home.glob("tickets/*.tar.gz")
    assert tarfile.is_tarfile(ticket)
