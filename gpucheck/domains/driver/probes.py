"""Collects the facts that need no framework: CPU, driver, CUDA and cuBLAS."""

import asyncio
from typing import Any, TypeVar

from gpucheck.domains.cpu.facts import Cpu
from gpucheck.domains.cublas.facts import Cublas, CublasGpu
from gpucheck.domains.cuda.facts import CudaGpu
from gpucheck.domains.driver.facts import CudaStart, NodeTask, Nvml
from gpucheck.domains.facts import Gpu, Probe
from gpucheck.domains.gpu.facts import NvmlGpu
from gpucheck.domains.session import Session
from gpucheck.process.probe_process import ProbeProcess
from gpucheck.process.steps import Task
from gpucheck.schedulers.launchers import JOB_VARIABLES

T = TypeVar("T", bound=Task)
OCCUPANCY_WAIT, QUIET_WAIT = 10.0, 3.0


async def cpu(session: Session) -> None:
    contention = Probe.CONTENTION in session.wanted
    job = session.facts.job
    granted = job.granted_cores and max(1, job.granted_cores // job.local_ranks)
    probe = await own_python(session)
    await session.head_start(session.after("python"), QUIET_WAIT)
    session.facts.cpu = await probe.fork(Cpu, "host.cpu:measure", granted=granted, contention=contention)


async def own_python(session: Session) -> ProbeProcess:
    """The one process whose forks measure the CPU, and read NVML and the kernel log."""

    async def start() -> ProbeProcess:
        probe = session.in_own_python()
        await probe.call(Task, "nvidia.nvml:prepare")
        return probe

    return await session.once("nvml", start)


async def open_driver(probe: ProbeProcess, kind: type[T], function: str) -> T:
    """Run a task in a process that then lives to the end of the run, and so keeps the driver open.

    Without persistence mode the GPUs would otherwise be started anew for each later probe, at up to 25 s a time.
    """
    return await probe.branch().call(kind, function)


async def nvml(session: Session) -> None:
    facts, probe = session.facts, await own_python(session)
    try:
        facts.nvml = await open_driver(probe, Nvml, "nvidia.nvml:system")
        health, occupancy = Probe.HEALTH in session.wanted, Probe.OCCUPANCY in session.wanted
        arguments: dict[str, Any] = {"health": health, "occupancy": occupancy, "job_variables": JOB_VARIABLES}
        readings = (
            probe.fork(NvmlGpu, "nvidia.telemetry:read_gpu", index=index, **arguments)
            for index in range(facts.nvml.count.value or 0)
        )
        facts.nvml_gpus = list(await asyncio.gather(*readings))
    finally:
        session.occupancy_read.set()


async def cuda(session: Session) -> None:
    facts, probe = session.facts, session.in_target()

    async def exercise(gpu: Gpu) -> None:
        await session.head_start(session.occupancy_read.wait(), OCCUPANCY_WAIT)
        gpu.cuda = await probe.fork(CudaGpu, "nvidia.cuda:exercise", index=gpu.index)

    async def recognise(gpu: Gpu) -> None:
        gpu.cuda = await probe.fork(CudaGpu, "nvidia.cuda:recognise", index=gpu.index)

    try:
        facts.system, facts.cuda = await asyncio.gather(
            (session.in_target() if facts.target.via else session.in_own_python()).call(
                NodeTask, "nvidia.node:observe"
            ),
            open_driver(probe, CudaStart, "nvidia.cuda:start"),
        )
        if session.wanted & {Probe.CUDA, Probe.DEVICES}:
            work = exercise if Probe.CUDA in session.wanted else recognise
            facts.gpus = [Gpu(index) for index in range(facts.cuda.init.value or 0)]
            session.bare_work = {gpu.index: asyncio.ensure_future(work(gpu)) for gpu in facts.gpus}
    finally:
        session.gpus_counted.set()
    await asyncio.gather(*session.bare_work.values())


async def cublas(session: Session) -> None:
    facts = session.facts
    await session.gpus_counted.wait()
    if not facts.cuda.init.value:
        return
    packages = {name: facts.package(name) for name in ("torch", "tensorflow", "jax")}
    majors = {name: package.cuda_major for name, package in packages.items() if package and package.cuda_major}
    user = next(iter(majors), None)
    probe = session.in_target()
    facts.cublas = await probe.call(
        Cublas,
        "nvidia.cublas:load",
        wanted=majors[user] if user else None,
        wheels_first=user != "tensorflow",
        driver_major=(facts.cuda.version.value or 0) // 1000,
    )

    async def exercise(gpu: Gpu) -> None:
        done = await session.on_gpu(gpu, lambda: probe.fork(CublasGpu, "nvidia.cublas:exercise", index=gpu.index))
        gpu.cublas = done or gpu.cublas

    if facts.cublas.version.ok:
        await session.each_gpu(exercise)
