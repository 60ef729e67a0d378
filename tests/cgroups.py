"""A real control group with one limit."""

import contextlib
import os
from pathlib import Path

from probes.host import limits
from tests import parts


@contextlib.contextmanager
def real_cgroup(node, controller, files, value):
    """`files` are the limit's names in version 1 and 2. A process enters by writing its id to cgroup.procs there."""
    version_1 = Path("/sys/fs/cgroup", controller)
    parent = [f for f in limits.folders_of(controller) if f.startswith(str(version_1))] or ["/sys/fs/cgroup"]
    group = Path(parent[-1], f"gpucheck-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError as error:
        parts.lacking(f"needs a writable cgroup: {error}")
    try:
        next(group / name for name in files if (group / name).exists()).write_text(str(value))
        node.settings["real_cgroups"] = True
        yield group
    finally:
        group.rmdir()
