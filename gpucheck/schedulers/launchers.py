"""Tells whether a launcher started several copies of this command on this node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from gpucheck.process.ancestors import ancestors
from gpucheck.schedulers.grants import without_stale_step

# Each launcher's count of local processes, and this one's number among them. The innermost launcher comes first.
LAUNCHERS = (
    ("LOCAL_WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MPI_LOCALNRANKS", "MPI_LOCALRANKID"),
    ("PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID"),
)
NAMES_THE_LAUNCH = (
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURMD_NODENAME",
    "PBS_JOBID",
    "LSB_JOBID",
    "PALS_APID",
    "PMIX_NAMESPACE",
    "FLUX_JOB_ID",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "MASTER_PORT",
)
# What torchrun, Open MPI and MPICH set in the ranks that they start. The innermost launcher comes first.
SET_BY_LAUNCHERS = (("TORCHELASTIC_RUN_ID", "LOCAL_RANK"), ("OMPI_COMM_WORLD_LOCAL_RANK",), ("MPI_LOCALRANKID",))


@dataclass(frozen=True)
class Copies:
    count: int
    rank: int
    launch: tuple[str, ...]  # the same in all of them


def whole(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else None


def slurm_tasks_here(variables: Mapping[str, str]) -> int | None:
    """Slurm lists every node's count, as in `8(x2),7`."""
    node = whole(variables.get("SLURM_NODEID"))
    runs = re.findall(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", variables.get("SLURM_STEP_TASKS_PER_NODE", ""))
    if node is None or "SLURM_PTY_PORT" in variables:  # under --pty only one task has the terminal
        return None
    ends = accumulate(int(repeats or 1) for _, repeats in runs)
    return next((int(tasks) for (tasks, _), end in zip(runs, ends, strict=True) if node < end), None)


def launcher_process(variables: Mapping[str, str]) -> str:
    """Identify the torchrun or mpiexec that started this rank. Two jobs' variables can be alike in everything."""
    marks = next((names for names in SET_BY_LAUNCHERS if names[0] in variables), None)
    if marks is None:
        return ""
    for ancestor in ancestors():  # a rank may be a script that starts gpucheck in its turn
        # Apptainer's starter, of which each rank has its own, runs with next to no variables.
        is_starter = "PATH" not in ancestor.variables
        if not is_starter and any(ancestor.variables.get(name) != variables.get(name) for name in marks):
            return ancestor.identity
    return ""


def copies_here(variables: Mapping[str, str]) -> Copies | None:
    variables = without_stale_step(variables)
    found = [(whole(variables.get(count)), whole(variables.get(rank))) for count, rank in LAUNCHERS]
    found.append((slurm_tasks_here(variables), whole(variables.get("SLURM_LOCALID"))))
    count, rank = next(((count, rank) for count, rank in found if count and rank is not None), (1, 0))
    if count < 2:
        return None
    return Copies(count, rank, (launcher_process(variables), *(variables.get(name, "") for name in NAMES_THE_LAUNCH)))
