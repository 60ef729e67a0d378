"""Every check, in the order of the report. A check is listed by being defined in one of these modules."""

import difflib
import functools
import re
from collections.abc import Collection, Iterable

from gpucheck.domains.arguments import checks as arguments
from gpucheck.domains.conflicts import checks as conflicts
from gpucheck.domains.cpu import checks as cpu
from gpucheck.domains.cublas import checks as cublas
from gpucheck.domains.cuda import checks as cuda
from gpucheck.domains.directives import checks as directives
from gpucheck.domains.driver import checks as driver
from gpucheck.domains.extensions import checks as extensions
from gpucheck.domains.gpu import checks as gpu
from gpucheck.domains.gpu import link_checks as gpu_links
from gpucheck.domains.gpu import memory_checks as gpu_memory
from gpucheck.domains.gpu import power_checks as gpu_power
from gpucheck.domains.gpu import xid_checks as xid
from gpucheck.domains.gpu_libraries import checks as gpu_libraries
from gpucheck.domains.host import checks as host
from gpucheck.domains.host import storage_checks as storage
from gpucheck.domains.imports import checks as imports
from gpucheck.domains.jax import checks as jax
from gpucheck.domains.jit import checks as jit
from gpucheck.domains.job import checks as ranks
from gpucheck.domains.job import own_bugs as bugs
from gpucheck.domains.libdevice import checks as libdevice
from gpucheck.domains.libs import checks as libs
from gpucheck.domains.links import checks as links
from gpucheck.domains.load import checks as load
from gpucheck.domains.load import error_checks as link_errors
from gpucheck.domains.network import checks as network
from gpucheck.domains.network import fabric_checks as fabric
from gpucheck.domains.occupancy import checks as gpu_occupancy
from gpucheck.domains.policy import Policy
from gpucheck.domains.program import checks as program
from gpucheck.domains.program import launch_checks as launch
from gpucheck.domains.python import checks as job
from gpucheck.domains.rpc import checks as rpc
from gpucheck.domains.shell import checks as shell
from gpucheck.domains.site import checks as site
from gpucheck.domains.site import gres_checks as gres
from gpucheck.domains.site.own_checks import check_of
from gpucheck.domains.source import checks as source
from gpucheck.domains.tensorflow import checks as tensorflow
from gpucheck.domains.torch import checks as torch
from gpucheck.engine.check import Check, checks_in
from gpucheck.engine.selection import covered
from gpucheck.errors import UsageError

NODE = (bugs, job, driver, cuda, gpu, gpu_memory, gpu_links, gpu_power, gpu_occupancy, xid, load, cublas)
FRAMEWORKS = (torch, extensions, rpc, tensorflow, jax, libdevice, libs, jit, conflicts)
PROGRAM = (directives, shell, source, imports, gpu_libraries, program, launch, arguments)
MODULES = (*NODE, *FRAMEWORKS, cpu, host, storage, ranks, network, fabric, links, link_errors, gres, site, *PROGRAM)

CHECKS = checks_in(*MODULES)
GROUPS = list(dict.fromkeys(check.group for check in CHECKS.values()))

CLUSTER, WATCH = "cluster", "watch"
OF_THE_JOB = frozenset(["script", "program"])  # groups that need a script or a command to look at


def checks_under(policy: Policy, named: Collection[str]) -> dict[str, Check]:
    """The checks of a node, with the site's own. One whose standard is not stated is left out, unless it is named."""
    checks = {name: one for name, one in CHECKS.items() if site.is_stated(name, policy) or name in named}
    checks |= {own.id: check_of(own) for own in policy.check}
    if "site" in named and not any(one.group == "site" for one in checks.values()):  # other nodes' may be stated
        checks = dict(CHECKS)
    for name in sorted(name for name in named if name.partition(".")[0] == "site"):
        if not any(covered(one, [name]) for one in checks):
            raise UsageError(f"the policy has no check or standard for '{name}'; `gpucheck policy` prints it")
    return checks


@functools.cache
def cluster_checks() -> dict[str, Check]:
    """Those that take more than one node. They are imported late, since most runs check one."""
    from gpucheck.domains.cluster import comparison, traffic, unreachable

    return checks_in(unreachable, comparison, traffic)


@functools.cache
def watch_checks() -> dict[str, Check]:
    """Those that judge a running job."""
    from gpucheck.domains.watch import checks, stall_checks

    return checks_in(stall_checks, checks)


def known_name(name: str) -> str:
    """The name, if a check or a group has it. Otherwise a usage error that suggests the nearest."""
    if re.fullmatch(r"site\.[a-z0-9_]+", name):  # only the policy knows the site's own
        return name
    if name in (*GROUPS, *CHECKS, CLUSTER, WATCH) or name in cluster_checks() or name in watch_checks():
        return name
    names = [*GROUPS, *CHECKS, CLUSTER, *cluster_checks(), WATCH, *watch_checks()]
    nearest = [one for one in names if one.endswith("." + name)]
    nearest = nearest or difflib.get_close_matches(name.lower(), names, 1, 0.5)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"the groups are {', '.join(GROUPS)}."
    raise UsageError(f"no check or group is called '{name}'; {hint} `gpucheck checks` lists them all")


def parse_names(values: Iterable[str]) -> frozenset[str]:
    return frozenset(known_name(name) for value in values for name in value.replace(",", " ").split())


def of_cluster(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in names if name.partition(".")[0] == CLUSTER)
