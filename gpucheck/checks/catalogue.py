"""Every check, in the order of the report. A check is listed by being defined in one of these modules."""

from gpucheck.checks import (
    bugs,
    cpu,
    cublas,
    cuda,
    driver,
    extensions,
    gpu,
    gpu_links,
    gpu_memory,
    gpu_occupancy,
    host,
    jax,
    jit,
    job,
    libdevice,
    libs,
    links,
    load,
    network,
    ranks,
    rpc,
    storage,
    tensorflow,
    torch,
    xid,
)
from gpucheck.checks.base import Check

NODE = (bugs, job, driver, cuda, gpu, gpu_memory, gpu_links, gpu_occupancy, xid, load, cublas)
FRAMEWORKS = (torch, extensions, rpc, tensorflow, jax, libdevice, libs, jit)
MODULES = (*NODE, *FRAMEWORKS, cpu, host, storage, ranks, network, links)

CHECKS = {item.id: item for module in MODULES for item in vars(module).values() if isinstance(item, Check)}
GROUPS = list(dict.fromkeys(check.group for check in CHECKS.values()))

# These take more than one node, so gpucheck.cluster judges them.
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
