"""Every check, in the order of the report. A check is listed by being defined in one of these modules."""

import difflib
from collections.abc import Iterable

from gpucheck.domains.cpu import checks as cpu
from gpucheck.domains.cublas import checks as cublas
from gpucheck.domains.cuda import checks as cuda
from gpucheck.domains.driver import checks as driver
from gpucheck.domains.extensions import checks as extensions
from gpucheck.domains.gpu import checks as gpu
from gpucheck.domains.gpu import link_checks as gpu_links
from gpucheck.domains.gpu import memory_checks as gpu_memory
from gpucheck.domains.gpu import power_checks as gpu_power
from gpucheck.domains.gpu import xid_checks as xid
from gpucheck.domains.host import checks as host
from gpucheck.domains.host import storage_checks as storage
from gpucheck.domains.jax import checks as jax
from gpucheck.domains.jit import checks as jit
from gpucheck.domains.job import checks as ranks
from gpucheck.domains.job import own_bugs as bugs
from gpucheck.domains.libdevice import checks as libdevice
from gpucheck.domains.libs import checks as libs
from gpucheck.domains.links import checks as links
from gpucheck.domains.load import checks as load
from gpucheck.domains.network import checks as network
from gpucheck.domains.occupancy import checks as gpu_occupancy
from gpucheck.domains.python import checks as job
from gpucheck.domains.rpc import checks as rpc
from gpucheck.domains.tensorflow import checks as tensorflow
from gpucheck.domains.torch import checks as torch
from gpucheck.engine.check import checks_in
from gpucheck.errors import UsageError

NODE = (bugs, job, driver, cuda, gpu, gpu_memory, gpu_links, gpu_power, gpu_occupancy, xid, load, cublas)
FRAMEWORKS = (torch, extensions, rpc, tensorflow, jax, libdevice, libs, jit)
MODULES = (*NODE, *FRAMEWORKS, cpu, host, storage, ranks, network, links)

CHECKS = checks_in(*MODULES)
GROUPS = list(dict.fromkeys(check.group for check in CHECKS.values()))

# These take more than one node, so gpucheck.domains.cluster judges them.
CLUSTER = "cluster"
CLUSTER_CHECKS = {
    "cluster.answer": "Every node answers",
    "cluster.driver": "All nodes have the same driver",
    "cluster.gpu_model": "All nodes have the same model of GPU",
    "cluster.gpu_count": "All nodes give the job as many GPUs",
    "cluster.python": "All nodes have the same Python",
    "cluster.torch": "All nodes have the same torch",
    "cluster.nccl": "All nodes load the same NCCL",
    "cluster.cudnn": "All nodes load the same cuDNN",
    "cluster.nccl_variables": "All nodes have the same NCCL settings",
    "cluster.clock": "The nodes' clocks agree",
    "cluster.speed": "No node is much slower than the rest, under --deep",
    "cluster.reach": "The nodes can connect to each other",
    "cluster.allreduce": "An all-reduce across the nodes gives the right sum",
    "cluster.transport": "NCCL uses the fast fabric, where there is one",
}


def known_name(name: str) -> str:
    """The name, if a check or a group has it. Otherwise a usage error that suggests the nearest."""
    names = [*GROUPS, *CHECKS, CLUSTER, *CLUSTER_CHECKS]
    if name in names:
        return name
    nearest = [one for one in names if one.endswith("." + name)]
    nearest = nearest or difflib.get_close_matches(name.lower(), names, 1, 0.5)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"the groups are {', '.join(GROUPS)}."
    raise UsageError(f"no check or group is called '{name}'; {hint} `gpucheck checks` lists them all")


def parse_names(values: Iterable[str]) -> frozenset[str]:
    return frozenset(known_name(name) for value in values for name in value.replace(",", " ").split())


def of_cluster(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in names if name.partition(".")[0] == CLUSTER)


ALL_CHECKS = CHECKS
