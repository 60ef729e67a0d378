"""The limits that this process runs under. Nothing here writes."""

import os
import re
import resource
from typing import Dict, List, Optional

from ..nvidia.node import container
from ..runtime.files import read
from ..runtime.steps import attempt
from .cgroups import memory_limit, processes_left
from .storage import space

CAP_IPC_LOCK = 14


def limit(kind: int, exempt: bool = False) -> Dict[str, Optional[int]]:
    soft, hard = (None if exempt or value == resource.RLIM_INFINITY else value for value in resource.getrlimit(kind))
    return {"soft": soft, "hard": hard}


def in_first_user_namespace() -> bool:
    """Only there do root and its capabilities lift a limit."""
    return read("/proc/self/uid_map").split() in ([], ["0", "0", "4294967295"])


def may_lock_anything() -> bool:
    match = re.search(r"CapEff:\s*([0-9a-f]+)", read("/proc/self/status"))
    return bool(match and int(match.group(1), 16) >> CAP_IPC_LOCK & 1) and in_first_user_namespace()


def memory() -> Dict[str, Optional[int]]:
    sizes = {name: int(kib) << 10 for name, kib in re.findall(r"(\w+):\s*(\d+) kB", read("/proc/meminfo"))}
    total, bound = sizes["MemTotal"], memory_limit()
    return {"total": total, "available": sizes.get("MemAvailable"), "limit": bound if bound and bound < total else None}


def observe(variables: List[str]) -> None:
    root = os.getuid() == 0 and in_first_user_namespace()
    attempt("container", container)
    attempt("debug_variables", lambda: {name: os.environ[name][:80] for name in variables if name in os.environ})
    attempt("memory", memory)
    attempt("open_files", lambda: limit(resource.RLIMIT_NOFILE))
    attempt("processes", lambda: {"limit": limit(resource.RLIMIT_NPROC, root), "left_in_cgroup": processes_left()})
    attempt("locked_memory", lambda: limit(resource.RLIMIT_MEMLOCK, may_lock_anything()))
    attempt("shm", lambda: space("/dev/shm"), 20.0)
