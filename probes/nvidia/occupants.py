"""Whose a process on a GPU is. Runs under gpucheck's own Python. Only the user's own processes are named."""

import contextlib
import functools
import os
from typing import Any, Dict, List, Optional

import psutil

JobVariables = Dict[str, List[str]]  # names of variables: a job's "ids", its "ranks", and those for "sharing" a GPU
MPS_VARIABLES = ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
PROBE_MARK = "# gpucheck probe"
MPS_SERVER = "nvidia-cuda-mps"


def variables_of(process: psutil.Process) -> Dict[str, str]:
    with contextlib.suppress(psutil.Error):
        return process.environ()
    return {}


@functools.lru_cache(maxsize=None)
def launcher_of(pid: int, rank_variable: str) -> Optional[int]:
    """The ancestor that gave this process its rank. A rank left over from an earlier run has another."""
    process = psutil.Process(pid)
    rank = variables_of(process).get(rank_variable)
    if rank is None:
        return None
    return next((parent.pid for parent in process.parents() if variables_of(parent).get(rank_variable) != rank), None)


def is_of_this_job(process: psutil.Process, names: JobVariables) -> bool:
    variables = variables_of(process)
    if any(os.environ.get(name) and variables.get(name) == os.environ[name] for name in names.get("ids", [])):
        return True
    launchers = ((launcher_of(os.getpid(), name), name) for name in names.get("ranks", []) if name in os.environ)
    return any(ours and ours == launcher_of(process.pid, name) for ours, name in launchers)


def who_runs(pid: int, names: JobVariables) -> Dict[str, Any]:
    found: Dict[str, Any] = {}
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        name = process.name()
        found = {"mine": True, "name": name} if process.uids().real == os.getuid() else {"mine": False}
        if name.startswith(MPS_SERVER):
            found["role"] = "mps"
        elif found["mine"] and any(word.endswith(PROBE_MARK) for word in process.cmdline()):
            found.update(role="job", probe=True)
        elif found["mine"] and is_of_this_job(process, names):
            found["role"] = "job"
    return found


def sharing_variable(names: JobVariables) -> Optional[str]:
    return next((name for name in (*names.get("sharing", []), *MPS_VARIABLES) if os.environ.get(name)), None)
