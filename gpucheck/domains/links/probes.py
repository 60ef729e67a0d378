"""Moves data between the job's GPUs: bare peer copies, then an NCCL all-reduce through torch."""

import asyncio

from gpucheck import clock
from gpucheck.domains.cuda.facts import EXCLUSIVE_MODE
from gpucheck.domains.facts import Facts, Gpu, Probe
from gpucheck.domains.frameworks import collectors as frameworks
from gpucheck.domains.links.facts import (
    COPY_LIMIT,
    REDUCE_LIMIT,
    Attempt,
    NcclLog,
    NcclLogs,
    NcclSurvey,
    Omission,
    PeerCopies,
    Rank,
    Scratch,
    p2p_is_off,
)
from gpucheck.domains.session import HOST_MEMORY_PER_TASK, ROOM_TO_SHARE, Session
from gpucheck.process.probe_process import ProbeProcess
from gpucheck.process.unfinished import unfinished, why_unfinished

GPU_USERS = ("cuda", "cublas", "torch", "tensorflow", "jax", "libs", "extensions", "jit")
REDUCE_BYTES = 8 << 20
ROOM_FOR_NCCL = 2 << 30
HOST_MEMORY_PER_CONTEXT = 512 << 20
RANK_GRACE = 1.0
SHORTEST_REPEAT = 5.0
NO_JIT = (200, 209, 218, 221, 222, 223)  # the driver would not compile the kernel, which says nothing of the GPU


def time_left(session: Session) -> float:
    return max(0.1, session.deadline - clock.now())


def host_room(facts: Facts, each: int) -> int:
    node = facts.system.node.value
    return node.memory_limit // each if node and node.memory_limit else 1 << 16


def omission(facts: Facts) -> Omission | None:
    job = facts.job
    if len(facts.gpus) < 2:
        return "one_gpu"
    if job.gpus_from and job.gpus == 1 and job.local_ranks == 1:
        return "one_needed"
    # Every rank of a launcher may run gpucheck, and each would start a process on every GPU.
    if job.local_ranks > 1 and job.local_rank:
        return "other_rank"
    return None


async def wait_for_room(session: Session) -> None:
    """This work holds all GPUs at once, so where others take turns it waits until they are done."""
    facts = session.facts
    exclusive = any(gpu.device and gpu.device.compute_mode == EXCLUSIVE_MODE for gpu in facts.gpus)
    short = any(gpu.cuda.context.value and gpu.cuda.context.value.free < ROOM_TO_SHARE for gpu in facts.gpus)
    if exclusive or short or host_room(facts, HOST_MEMORY_PER_TASK) < 3 * len(facts.gpus):
        await session.after(*GPU_USERS)


async def fit_gpus(session: Session) -> list[Gpu]:
    def fit(gpu: Gpu) -> bool:
        if gpu.device is None:  # an AMD GPU, which only torch has tried
            return gpu.torch.device.ok
        memory = gpu.cuda.context.value
        sound = gpu.cuda.memory.ok and (gpu.cuda.kernel.ok or gpu.cuda.kernel.code in NO_JIT)
        return sound and not gpu.id.startswith("MIG-") and (memory is None or memory.free >= ROOM_FOR_NCCL)

    return [gpu for gpu in session.facts.gpus if await session.usable(gpu) and fit(gpu)]


def choose(facts: Facts, gpus: list[Gpu], host_memory_each: int) -> tuple[list[int], Omission | None]:
    chosen = [gpu.index for gpu in gpus][: host_room(facts, host_memory_each)]
    return (chosen, None) if len(chosen) > 1 else ([], "unfit" if len(gpus) < 2 else "host_memory")


async def peer_copies(session: Session) -> None:
    peers = session.facts.links.peers
    peers.gpus, peers.omitted = choose(session.facts, await fit_gpus(session), HOST_MEMORY_PER_CONTEXT)
    if peers.gpus:
        peers.limit = min(COPY_LIMIT, time_left(session) / 4)
        peers.task = await session.in_target().fork(
            PeerCopies, "nvidia.peers:copy_between", indices=peers.gpus, limit=peers.limit
        )


async def attempt(probe: ProbeProcess, gpus: list[int], limit: float, **variables: str) -> Attempt:
    scratch = await probe.fork(Scratch, "frameworks.allreduce:make_folder")
    folder, stop = scratch.folder.value, asyncio.Event()
    if folder is None:
        return Attempt([Rank(log=[*scratch.log, scratch.folder.message])])

    async def take_part(rank: int, device: int) -> Rank:
        task = await probe.fork(
            Rank,
            "frameworks.allreduce:take_part",
            stop,
            backend="nccl",
            rank=rank,
            world_size=len(gpus),
            init_method=f"file://{folder}/rendezvous",
            device=device,
            size=REDUCE_BYTES,
            limit=limit,
            folder=folder,
            loopback=True,
            variables=variables,
        )
        asyncio.get_running_loop().call_later(RANK_GRACE, stop.set)  # the others would wait for this one for ever
        return task

    ranks = await asyncio.gather(*(take_part(rank, device) for rank, device in enumerate(gpus)))
    logs = await probe.fork(NcclLogs, "frameworks.allreduce:read_logs", folder=folder)
    if (reason := why_unfinished(logs)) and all(rank.speed.ok for rank in ranks):
        ranks[0].log = unfinished(f"reading NCCL's log: {reason}", ranks[0].log)
    return Attempt(ranks, limit, logs.nccl.value or NcclLog())


async def reduce_and_retry(session: Session, probe: ProbeProcess) -> None:
    facts, work = session.facts, session.facts.links.allreduce

    def limit(share_of_time_left: float) -> float:
        return min(REDUCE_LIMIT, time_left(session) * share_of_time_left)

    work.first = await attempt(probe, work.gpus, limit(0.4))
    if not work.first.broke or not all(rank.join.ok for rank in work.first.ranks):
        return
    if work.first.nccl.nvls_failed:
        work.without_nvls = await attempt(probe, work.gpus, limit(0.4), NCCL_NVLS_ENABLE="0")
        if work.without_nvls.ok:
            return
    patience = REDUCE_LIMIT
    if not p2p_is_off(facts.job.variables):
        work.without_p2p = await attempt(probe, work.gpus, limit(0.8), NCCL_P2P_DISABLE="1")
        if not work.without_p2p.ok or facts.links.peers.faulty:
            return
        patience = max(SHORTEST_REPEAT, 4 * max(rank.reduce.value or 0 for rank in work.without_p2p.ranks))
    work.again = await attempt(probe, work.gpus, min(REDUCE_LIMIT, patience))


async def all_reduce(session: Session) -> None:
    facts, work = session.facts, session.facts.links.allreduce
    framework = await frameworks.imported_torch(session)
    build = facts.torch.imported.build.value
    if not (framework and build and (build.rocm if facts.amd_node else build.cuda)):
        return
    survey = await framework.probe.fork(NcclSurvey, "frameworks.allreduce:survey")
    if why_unfinished(survey):
        work.first = Attempt([Rank(log=survey.log)])
        return
    if survey.nccl.value is False or survey.loopback.value is False:
        work.omitted = "no_loopback" if survey.nccl.value else "no_nccl"
        return
    await session.after("cublas", "torch")
    gpus = [gpu for gpu in await fit_gpus(session) if gpu.cublas.product.state != "wrong"]
    gpus = [gpu for gpu in gpus if gpu.torch.device.ok or Probe.TORCH_GPU not in session.wanted]
    work.gpus, work.omitted = choose(facts, gpus, HOST_MEMORY_PER_TASK)
    peers = facts.links.peers.task
    if work.gpus and not (peers.contexts.stuck or peers.direct.stuck):
        # An import that has started CUDA is of no use to a fork: then each rank imports torch itself.
        await reduce_and_retry(session, framework.probe if framework.forkable else session.in_target())


async def collect(session: Session) -> None:
    facts = session.facts
    await session.gpus_counted.wait()
    if facts.amd_node:
        await session.after("torch")  # which counts the GPUs there
    if reason := omission(facts):
        facts.links.peers.omitted = facts.links.allreduce.omitted = reason
        return
    await session.after("cuda")
    await wait_for_room(session)
    if Probe.PEERS in session.wanted and not facts.amd_node:
        await peer_copies(session)
    if Probe.ALL_REDUCE in session.wanted:
        await all_reduce(session)
