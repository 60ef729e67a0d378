"""Reads what the scheduler and the launcher say about this job."""

import contextlib
import os
import re
from collections.abc import Mapping

from gpucheck.schedulers.grants import (
    MASK,
    assigned_gpus,
    entries,
    marker_of,
    pbs_file,
    scheduler_of,
    without_stale_step,
)
from gpucheck.schedulers.job import SCHEDULER_NAMES, Job

RECORDED = re.compile(
    r"CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|DIR|HOME|PATH|ROOT|MPS_PIPE_DIRECTORY|(DISABLE|FORCE)_(PTX_)?JIT)"
    r"|(NVIDIA|ROCR|HIP)_VISIBLE_DEVICES|LD_(LIBRARY_PATH|PRELOAD)|PYTHONPATH|CONDA_PREFIX|LOADEDMODULES"
    r"|(TF_)?XLA_FLAGS|JAX_PLATFORMS|TF_MIN_GPU_MULTIPROCESSOR_COUNT|TF_NUM_INTRAOP_THREADS|(OMP|MKL|OPENBLAS|NUMEXPR)_NUM_THREADS"
    r"|(GLOO|TP)_SOCKET_IFNAME|MASTER_(ADDR|PORT)|RANK|TORCHELASTIC_RUN_ID|SLURM_PROCID"
    r"|CUDA_LAUNCH_BLOCKING|(LOCAL_)?WORLD_SIZE|PET_LOCAL_ADDR"
    r"|NCCL_(?!\w*(TOKEN|SECRET|PASSW|CREDENTIAL|(?<![A-Z])KEY))\w+|TRITON_(CACHE_DIR|HOME|LIBCUDA_PATH|PTXAS_PATH)|TORCHINDUCTOR_CACHE_DIR|TORCH_EXTENSIONS_DIR|CC|CXX"
    r"|XLA_PYTHON_CLIENT_\w+|JAX_PLATFORM_NAME|TF_FORCE_GPU_ALLOW_GROWTH|PYTHONNOUSERSITE|PYTHONUSERBASE"
)
SHARING = ("SLURM_SHARDS_ON_NODE", "CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")


def number(variables: Mapping[str, str], *names: str) -> int | None:
    """The leading number of the first of these that has one: Slurm writes 4 tasks on 2 nodes as `4(x2)`."""
    matches = (re.match(r"[0-9]{1,9}", variables.get(name, "")) for name in names)
    return next((int(match.group()) for match in matches if match), None)


def on_this_node(variables: Mapping[str, str], name: str) -> int | None:
    """From a Slurm list with an entry for each node, such as `4(x2),3`."""
    runs = re.findall(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", variables.get(name, ""))
    position = number(variables, "SLURM_NODEID") or 0
    for value, repeats in runs:
        position -= int(repeats or 1)
        if position < 0:
            return int(value)
    return int(runs[0][0]) if runs else None


def restart_count(variables: Mapping[str, str]) -> int:
    return number(variables, "SLURM_RESTART_COUNT") or 0


def local_ranks(variables: Mapping[str, str]) -> int:
    ranks = number(variables, "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PMI_LOCAL_SIZE")
    return ranks or on_this_node(variables, "SLURM_STEP_TASKS_PER_NODE") or 1


def node_count(variables: Mapping[str, str]) -> int:
    # torchrun's count comes first: it may run on each node of an allocation by itself.
    stated = number(variables, "GROUP_WORLD_SIZE", "SLURM_JOB_NUM_NODES", "PBS_NUM_NODES", "PET_NNODES")
    return stated or len(pbs_file(variables, "PBS_NODEFILE") or variables.get("LSB_MCPU_HOSTS", "").split()[::2]) or 1


def granted_gpus(scheduler: str | None, variables: Mapping[str, str], assigned: list[str], nodes: int) -> int | None:
    on_node = number(variables, "SLURM_GPUS_ON_NODE") if scheduler in ("slurm", None) else None
    whole_job = number(variables, "PBS_NGPUS") if scheduler == "pbs" and nodes == 1 else None
    return on_node or len(assigned) or whole_job or None


def needed_gpus(job: Job) -> int | None:
    """How many GPUs the grant means this process to see. None where it does not say."""
    assigned, shown = len(job.assigned_gpus), len(entries(job.variables.get(MASK, "")))
    if not job.granted_gpus:
        return None
    if job.local_ranks > 1:  # one task of several may rightly be bound to a part of the node's GPUs
        return assigned if assigned == shown > 1 else None
    if job.scheduler not in ("slurm", None) and not job.torque and 0 < shown < job.granted_gpus:
        return shown  # these schedulers leave it to the job's own wrappers to bind a task
    return min(job.granted_gpus, assigned or job.granted_gpus)  # --gpus-per-task can bind a lone task to fewer


def share_of_cpus(variables: Mapping[str, str]) -> float | None:
    """The part of this node's CPUs that a Slurm job has, as far as the node itself can tell."""
    granted, threads = on_this_node(variables, "SLURM_JOB_CPUS_PER_NODE"), os.cpu_count()
    # The shell of salloc has the job's variables, but is not on the job's node.
    if not (granted and threads and "SLURMD_NODENAME" in variables):
        return None
    with contextlib.suppress(OSError), open("/sys/devices/system/cpu/smt/active") as file:
        # Slurm may count cores and not threads. A job with half of the threads is bound to those.
        if file.read().strip() == "1" and granted <= threads // 2 < len(os.sched_getaffinity(0)):
            threads //= 2
    return round(min(1, granted / threads), 2)


def current_job(gpus: int | None, ignored_frameworks: list[str], passive: bool) -> Job:
    """The job of this process. If it requested no GPU, Slurm is asked whether it has the whole node."""
    job = read_job(os.environ, gpus, ignored_frameworks)
    job.passive = passive
    unrequested = job.gpus and not (job.granted_gpus or job.batch_gpus or job.shares_gpus or passive)
    granted = on_this_node(os.environ, "SLURM_JOB_CPUS_PER_NODE")
    if unrequested and granted and job.node_share is not None and granted != os.cpu_count():
        from gpucheck.schedulers.slurm.records import cpus_of_node

        if on_node := cpus_of_node(os.environ["SLURMD_NODENAME"]):
            job.node_share = round(min(1, granted / on_node), 2)
    return job


def read_job(variables: Mapping[str, str], gpus: int | None, ignored_frameworks: list[str]) -> Job:
    variables = {name: printable(value) for name, value in without_stale_step(variables).items()}
    scheduler, nodes, ranks = scheduler_of(variables), node_count(variables), local_ranks(variables)
    assigned, in_step = assigned_gpus(scheduler, variables), scheduler == "slurm" and "SLURM_STEP_ID" in variables
    # HTCondor's marker is a file, and no job id.
    job_id = variables[marker_of(scheduler, variables)] if scheduler and scheduler != "htcondor" else None
    counts_cores = scheduler in ("slurm", "pbs")
    job = Job(
        gpus=1,
        scheduler=scheduler,
        id=job_id,
        granted_gpus=granted_gpus(scheduler, variables, assigned, nodes),
        granted_cores=number(variables, "SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN") if counts_cores else None,
        local_ranks=ranks,
        nodes=nodes,
        ignored_frameworks=ignored_frameworks,
        variables={name: value for name, value in sorted(variables.items()) if RECORDED.fullmatch(name)},
        assigned_gpus=assigned,
        batch_gpus=entries(variables.get("SLURM_JOB_GPUS", "")) if in_step else [],
        shares_gpus=any(name in variables for name in SHARING),
        node_share=share_of_cpus(variables) if scheduler == "slurm" else None,
        torque="PBS_NUM_PPN" in variables,
        workers=number(variables, "LOCAL_WORLD_SIZE"),
        tasks=on_this_node(variables, "SLURM_STEP_TASKS_PER_NODE") or 1,
        rank=number(variables, "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "NODE_RANK") or 0,
        local_rank=number(variables, "LOCAL_RANK") or 0,
        world_size=number(variables, "WORLD_SIZE") or 1,
        kubernetes="KUBERNETES_SERVICE_HOST" in variables,
    )
    if gpus is not None:
        job.gpus, job.gpus_from = gpus, "--gpus"
    elif needed := needed_gpus(job):
        job.gpus, job.gpus_from = needed, f"granted by {SCHEDULER_NAMES[scheduler or 'slurm']}"
    return job


def printable(text: str) -> str:
    """Undecodable bytes in a variable or path cannot go into JSON."""
    return text.encode("utf-8", "replace").decode()
