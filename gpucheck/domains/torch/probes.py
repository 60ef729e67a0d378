"""Collects the facts about torch and its RPC, from one import."""

import asyncio

from gpucheck.domains.facts import Gpu, Probe
from gpucheck.domains.frameworks.imported import Framework, wants_work
from gpucheck.domains.frameworks.retry import follow_up
from gpucheck.domains.rpc.facts import RpcWorker
from gpucheck.domains.session import Session
from gpucheck.domains.torch.facts import DeviceCount, TorchFork, TorchGpu, TorchImport

PEER_GRACE = 2.0


async def imported_torch(session: Session) -> Framework | None:
    """The one process that has imported torch, for every collector to fork from. None if there is no such torch."""

    async def load() -> Framework | None:
        facts = session.facts
        if not facts.package("torch"):
            return None
        framework = Framework(session, "pytorch")
        facts.torch.imported = await framework.probe.call(TorchImport, "frameworks.pytorch:load")
        build = facts.torch.imported.build.value
        if build and (build.cuda or build.rocm) and facts.job.gpus:
            facts.torch.fork = await framework.probe.fork(TorchFork, "frameworks.pytorch:inspect_fork")
            framework.forkable = not build.started_cuda and facts.torch.fork.may_use_cuda.value is not False
        return framework if build else None

    return await session.once("torch", load)


async def torch(session: Session) -> None:
    facts, framework = session.facts, await imported_torch(session)
    build = facts.torch.imported.build.value
    if framework is None or build is None:
        return await follow_up(session, "torch", None, facts.torch.imported)

    async def exercise(gpu: Gpu) -> None:
        gpu.torch = await framework.on_gpu(gpu, TorchGpu, "frameworks.pytorch:exercise", index=gpu.index)

    async def on_gpus() -> None:
        await session.gpus_counted.wait()
        if facts.amd_node and build.rocm:
            facts.torch.rocm = await framework.probe.fork(DeviceCount, "frameworks.pytorch:count_devices")
            facts.gpus = [Gpu(index) for index in range(facts.torch.rocm.count.value or 0)]
        if build.rocm if facts.amd_node else build.cuda:
            await session.each_gpu(exercise)

    work = [framework.inspect("frameworks.pytorch:inspect_libraries")]
    work += [on_gpus()] if wants_work(session, Probe.TORCH_GPU) else []
    work += [rpc(session, framework, bool(build.cuda))] if Probe.RPC in session.wanted and build.has_rpc else []
    await asyncio.gather(*work)
    facts.libs.numpy = framework.inspection.numpy
    return await follow_up(session, "torch", framework, facts.torch.imported)


async def rpc(session: Session, framework: Framework, cuda_build: bool) -> None:
    facts = session.facts
    if cuda_build:  # its workers call cuInit even with no GPU visible
        await session.gpus_counted.wait()
        if facts.cuda.init.state in ("hung", "timed_out", "crashed"):
            return
    if facts.rpc.network.loopback_down:
        return
    stop = asyncio.Event()

    async def worker(rank: int) -> RpcWorker:
        deep = Probe.RPC_OPTIMIZER in session.wanted
        task = await framework.probe.fork(RpcWorker, "frameworks.rpc:worker", stop, rank=rank, deep=deep)
        # A worker whose peer is gone waits for ever.
        asyncio.get_running_loop().call_later(PEER_GRACE * (5 if task.shutdown.ok else 0.25), stop.set)
        return task

    with session.doing("rpc"):
        facts.rpc.leader, facts.rpc.peer = await asyncio.gather(worker(0), worker(1))
