"""Keeps track of the processes that probes start, so that none outlives the run."""

import contextlib
import os
import signal
from typing import Any, List

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36

prctl: Any = None
with contextlib.suppress(ImportError, OSError, AttributeError):  # then only the process group is ended
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int] + [ctypes.c_ulong] * 4


def adopt_orphans() -> None:
    """A daemon leaves the process group, but stays a descendant."""
    if prctl:
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def fork() -> int:
    """The child dies with this process, or it would keep its GPU memory to the end of the run."""
    parent, child = os.getpid(), os.fork()
    if child == 0 and prctl:
        prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)
    return child


def children(pid: int) -> List[int]:
    found: List[int] = []
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") != str(os.getpid()):  # another namespace's numbers
            return []
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                found += map(int, file.read().split())
    return found


def kill_with_descendants(pids: List[int]) -> None:
    """Waits for none of them: a process stuck in the driver survives SIGKILL."""
    while pids:
        below = [child for pid in pids for child in children(pid)]
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        pids = below
