"""`explain --job` and `bundle --job`, against a real Slurm."""

import json
import tarfile

from tests.bundle.tools import ECC_LOG
from tests.lab.cluster import until


def explained(lab, job):
    return json.loads(lab.ask(f"gpucheck explain --json --job {job.id}"))


def ticket_of(lab, options):
    lab.ask(f"gpucheck bundle -o t.tar.gz {options}")
    with tarfile.open(lab.home / "t.tar.gz") as bundle:
        return bundle.extractfile(next(one for one in bundle if one.name.endswith("/ticket.md"))).read().decode()


def test_a_missing_output_folder(lab):
    report = explained(lab, lab.sbatch("--output=logs/%j.out", "echo hello").wait())
    root = report["findings"][0]
    assert (root["id"], root["owner"]) == ("job.output_folder", "environment")
    assert root["commands"] == [f"mkdir -p {lab.home}/logs"]


def test_a_job_that_runs_and_is_then_cancelled(lab):
    job = lab.sbatch("", "echo step 1; sleep 100")
    until(lambda: job.output, "the job's output")
    running = explained(lab, job)
    lab.ask(f"scancel {job.id}")
    assert (running["ending"], running["findings"]) == ("running", [])
    assert explained(lab, job.wait())["ending"] == "cancelled"


def test_an_array_gives_its_causes_with_counts(lab):
    script = "case $SLURM_ARRAY_TASK_ID in 1|2) python -c 'import nosuch';; 3) python -c '1/0';; *) echo Done;; esac"
    causes = explained(lab, lab.sbatch("--array=1-4", script).wait())["causes"]
    assert [(one["count"], one["ending"], one["owner"]) for one in causes] == [
        (2, "failed", "environment"),
        (1, "failed", "code"),
        (1, "finished", None),
    ]


def test_the_ticket_of_a_job_that_gpucheck_stopped_names_the_fault_and_the_one_node(lab):
    lab.equip("gpu02", "cuInit=802")
    job = lab.sbatch("-N3 --gres=gpu:1", "srun gpucheck run --only driver,cuda -- true").wait()
    for options in (f"--job {job.id}", f"--log slurm-{job.id}.out"):
        ticket = ticket_of(lab, options)
        assert ticket.startswith("Subject: gpu02"), ticket
        assert "Fabric Manager" in ticket.splitlines()[0]
        assert "On gpu02, please" in ticket


def test_the_ticket_of_a_job_that_failed_in_mid_run_names_the_one_node(lab):
    lab.write(
        "train", f'#!/bin/sh\necho step 1\n[ $SLURM_PROCID != 2 ] || {{ echo "{ECC_LOG.strip()}" >&2; exit 1; }}\n'
    )
    job = lab.sbatch("-N3", "srun ./train").wait()
    assert "--exclude=gpu03" in " ".join(explained(lab, job)["findings"][0]["commands"])
    ticket = ticket_of(lab, f"--job {job.id}")
    assert ticket.startswith("Subject: gpu03"), ticket
    assert "On gpu03, please" in ticket
