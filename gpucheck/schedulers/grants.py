"""Which scheduler runs this job, and which GPUs it gave to this process."""

import os
import re
import socket
from collections.abc import Mapping

from gpucheck.process.ancestors import ancestors

MASK = "CUDA_VISIBLE_DEVICES"
# The variable that each sets in a job. Flux and HTCondor come first, since they also run inside another's job.
MARKERS = {
    "flux": "FLUX_JOB_ID",
    "htcondor": "_CONDOR_JOB_AD",
    "slurm": "SLURM_JOB_ID",
    "pbs": "PBS_JOBID",
    "lsf": "LSB_JOBID",
    "gridengine": "JOB_ID",
}
# Slurm numbers the batch script and salloc's shell as steps too, from here up.
FIRST_SPECIAL_STEP = 0xFFFFFFF0
STEP_VARIABLE = re.compile(r"SLURM_(STEP_\w+|STEPID|PTY_\w+)")
STEP_DAEMON = re.compile(r"slurmstepd: \[[^.]+\.(\w+)")


def entries(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)


def marker_of(scheduler: str, variables: Mapping[str, str]) -> str:
    """The variable that has the job's id. In a batch script, Flux gives it under another name."""
    return "FLUX_ENCLOSING_ID" if scheduler == "flux" and "FLUX_JOB_ID" not in variables else MARKERS[scheduler]


def scheduler_of(variables: Mapping[str, str]) -> str | None:
    for scheduler in MARKERS:
        marker = marker_of(scheduler, variables)
        # JOB_ID alone could be anybody's.
        if variables.get(marker) and (scheduler != "gridengine" or any(name[:4] == "SGE_" for name in variables)):
            return scheduler
    return "htcondor" if "_CONDOR_SLOT" in variables or "_CONDOR_AssignedGPUs" in variables else None


def _is_in_srun_step(variables: Mapping[str, str]) -> bool:
    number = variables.get("SLURM_STEP_ID", "")
    if number.isdecimal() and len(number) < 12 and int(number) >= FIRST_SPECIAL_STEP:
        return False
    for ancestor in ancestors():
        if daemon := STEP_DAEMON.match(ancestor.command):
            return daemon[1] != "batch"
    # Where other users' processes are hidden, the mask tells: the batch script's has all of the job's GPUs.
    of_step, of_job, shown = (len(entries(variables.get(n, ""))) for n in ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", MASK))
    return not (of_step != of_job == shown and variables.get("SLURM_GPUS_ON_NODE") == str(of_job))


def without_stale_step(variables: Mapping[str, str]) -> Mapping[str, str]:
    """Drop Slurm's step variables unless srun started this process.

    A job that was submitted from an srun shell inherits that shell's, and salloc's own step has no GPU list.
    """
    if "SLURM_STEP_ID" not in variables or _is_in_srun_step(variables):
        return variables
    return {name: value for name, value in variables.items() if not STEP_VARIABLE.fullmatch(name)}


def pbs_file(variables: Mapping[str, str], name: str) -> set[str]:
    """PBS lists the job's nodes, and Torque its GPUs, in files on the local disk, one a line."""
    path = variables.get(name, "")
    if not variables.get("PBS_JOBID") or not os.path.isfile(path):
        return set()
    try:
        with open(path, errors="replace") as file:
            return set(file.read(1 << 24).split())
    except OSError:
        return set()


def _first_mask(variables: Mapping[str, str], marker: str) -> list[str]:
    """The mask as the job's first process got it from the scheduler, before any script could change it."""
    first = variables
    for ancestor in ancestors():
        if ancestor.variables.get(marker) != variables[marker]:
            break
        first = ancestor.variables
    return entries(first.get(MASK, ""))


def _pbs_gpus(variables: Mapping[str, str]) -> list[str]:
    if variables.get("PBS_GPUFILE"):
        here = socket.gethostname().partition(".")[0]
        pairs = (entry.rpartition("-gpu")[::2] for entry in pbs_file(variables, "PBS_GPUFILE"))
        return sorted(index for host, index in pairs if host.partition(".")[0] == here)
    # PBS Pro grants by UUID. Numbers may be the user's own, brought along by `qsub -V`.
    return [entry for entry in _first_mask(variables, "PBS_JOBID") if entry.startswith(("GPU-", "MIG-"))]


def assigned_gpus(scheduler: str | None, variables: Mapping[str, str]) -> list[str]:
    """This process's GPUs, by the scheduler's numbers or by UUID."""
    listed: list[str] = []
    if scheduler in ("slurm", None):  # some scripts unset the job's id, to hide Slurm from a framework
        # In a step, SLURM_JOB_GPUS is the batch host's and not this node's.
        return entries(variables.get("SLURM_STEP_GPUS" if "SLURM_STEP_ID" in variables else "SLURM_JOB_GPUS", ""))
    if scheduler == "pbs":
        listed = _pbs_gpus(variables)
    elif scheduler == "lsf":
        listed = entries(variables.get(MASK + "_ORIG", "")) or _first_mask(variables, MARKERS[scheduler])
    elif scheduler == "flux":
        listed = _first_mask(variables, marker_of(scheduler, variables))
    elif scheduler == "htcondor":
        listed = entries(variables.get("_CONDOR_AssignedGPUs", ""))
    elif scheduler == "gridengine":  # each site names the resource itself
        listed = entries(next((value for name, value in variables.items() if re.match("(?i)SGE_HGR_gpu", name)), ""))
    # This leaves out "no GPU", which is -1 to Flux and 10000 to HTCondor.
    matches = (re.fullmatch(r"(?:CUDA|gpu)?([0-9]{1,3})|((?:GPU|MIG)-[\w/-]+)", entry) for entry in listed)
    return list(dict.fromkeys(match[1] or match[2] for match in matches if match))
