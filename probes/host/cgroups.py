"""The CPU quota, memory limit and process limit of this process's control group, under cgroup v1 and v2."""

import os
import re
from typing import Iterator, Optional

from ..runtime.files import read


def folders_of(controller: str) -> Iterator[str]:
    """Our group's folder and all its ancestors', since any of them may hold the limit."""
    groups = [line.split(":", 2) for line in read("/proc/self/cgroup").splitlines()]
    for mount in read("/proc/self/mountinfo").splitlines():
        fields = mount.split()
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        for _, controllers, path in groups:
            version_1 = kind == "cgroup" and controller in options and controller in controllers.split(",")
            if version_1 or (kind == "cgroup2" and not controllers):
                # In a container the mount's root is the group itself, or an ancestor.
                inner = os.path.relpath(path, root)
                parts = [] if inner == "." or inner.startswith("..") else inner.split("/")
                for depth in range(len(parts) + 1):
                    yield os.path.join(mount_point, *parts[:depth])


def quota_in(folder: str) -> Optional[float]:
    fields = read(folder + "/cpu.max") or read(folder + "/cpu.cfs_quota_us") + read(folder + "/cpu.cfs_period_us")
    try:
        quota, period = map(int, fields.split())
    except ValueError:  # no such files, or "max"
        return None
    return quota / period if quota > 0 else None


def cpu_quota() -> Optional[float]:
    return min(filter(None, map(quota_in, folders_of("cpu"))), default=None)


def memory_limit() -> Optional[int]:
    texts = []
    for folder in folders_of("memory"):
        texts.append(read(folder + "/memory.max") or read(folder + "/memory.limit_in_bytes"))
        # Version 1 also tells of ancestors that a container cannot see.
        texts += re.findall(r"hierarchical_memory_limit (\d+)", read(folder + "/memory.stat"))
    return min((int(text) for text in texts if text.strip().isdigit()), default=None)


def processes_left() -> Optional[int]:
    pairs = ((read(folder + "/pids.max"), read(folder + "/pids.current")) for folder in folders_of("pids"))
    return min((max(0, int(most) - int(now or 0)) for most, now in pairs if most.strip().isdigit()), default=None)
