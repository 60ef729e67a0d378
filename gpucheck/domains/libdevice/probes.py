"""Collects the facts about TensorFlow, JAX and the XLA inside them. Each is imported once."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from gpucheck.domains.facts import Gpu, Probe
from gpucheck.domains.frameworks.imported import Framework, libs_alone, mask_for, wants_work
from gpucheck.domains.frameworks.retry import follow_up
from gpucheck.domains.jax.facts import JaxGpu, JaxImport
from gpucheck.domains.libdevice.facts import XlaCompile, XlaSearch
from gpucheck.domains.python.facts import Package
from gpucheck.domains.session import Session
from gpucheck.domains.tensorflow.facts import TensorFlowGpu, TensorFlowImport
from gpucheck.process.steps import Task
from gpucheck.process.unfinished import unfinished, why_unfinished


def xla_users(session: Session) -> dict[str, Package]:
    packages = {name: session.facts.package(name) for name in ("tensorflow", "jax")}
    ignored = session.facts.job.ignored_frameworks
    return {name: found for name, found in packages.items() if found and found.build == "cuda" and name not in ignored}


async def on_first_good_gpu(session: Session, work: Callable[[Gpu], Awaitable[None]]) -> None:
    await session.gpus_counted.wait()
    for gpu in session.facts.gpus:
        if await session.usable(gpu) and gpu.cuda.memory.ok:
            return await work(gpu)
    return None


def wants_compile(session: Session, name: str) -> bool:
    return Probe.XLA_COMPILE in session.wanted and name in xla_users(session)


def wants_import(session: Session, name: str, probe: Probe) -> bool:
    for_libs = libs_alone(session) and name not in session.facts.job.ignored_frameworks
    return bool(session.facts.package(name)) and (probe in session.wanted or for_libs or wants_compile(session, name))


def note_silence(framework: Framework, imported: Task) -> None:
    """The look at its libraries is not kept as a task, and the import is the nearest that is."""
    if reason := why_unfinished(framework.inspection):
        imported.log = unfinished(f"listing its libraries: {reason}", imported.log)


async def tensorflow(session: Session) -> None:
    facts = session.facts
    if not wants_import(session, "tensorflow", Probe.TENSORFLOW):
        return
    framework = Framework(session, "tensorflow")
    facts.tensorflow.imported = await framework.probe.call(TensorFlowImport, "frameworks.tensorflow:load")
    build = facts.tensorflow.imported.build.value

    async def exercise(gpu: Gpu) -> None:
        if await session.usable(gpu):  # only then is its UUID known
            gpu.tensorflow = await framework.on_gpu(
                gpu, TensorFlowGpu, "frameworks.tensorflow:exercise", uuid=mask_for(session, gpu)
            )

    async def compile_on(gpu: Gpu) -> None:
        facts.tensorflow.xla = await framework.on_gpu(
            gpu, XlaCompile, "frameworks.tensorflow:compile_with_xla", uuid=mask_for(session, gpu)
        )

    work = [framework.inspect()] if build else []
    if build and build.cuda:
        framework.forkable = not build.started_cuda
        work += [session.each_gpu(exercise)] if wants_work(session, Probe.TENSORFLOW_GPU) else []
        work += [on_first_good_gpu(session, compile_on)] if wants_compile(session, "tensorflow") else []
    await asyncio.gather(*work)
    note_silence(framework, facts.tensorflow.imported)
    await follow_up(session, "tensorflow", framework, facts.tensorflow.imported)


async def jax(session: Session) -> None:
    facts, package = session.facts, session.facts.package("jax")
    if not package or not wants_import(session, "jax", Probe.JAX):
        return
    framework = Framework(session, "jax")
    facts.jax.imported = await framework.probe.call(JaxImport, "frameworks.jax:load")
    build = facts.jax.imported.build.value

    async def exercise(gpu: Gpu) -> None:
        await session.usable(gpu)  # only then is its UUID known
        facts.jax.gpus[gpu.id] = await framework.on_gpu(
            gpu, JaxGpu, "frameworks.jax:exercise", uuid=mask_for(session, gpu)
        )

    async def compile_on(gpu: Gpu) -> None:
        facts.jax.xla = await framework.on_gpu(
            gpu, XlaCompile, "frameworks.jax:compile_with_xla", uuid=mask_for(session, gpu)
        )

    work = [framework.inspect()] if build else []
    if build and package.build == "cuda" and not build.kept_off_gpu:
        framework.forkable = not build.started_cuda
        work += [session.each_gpu(exercise)] if wants_work(session, Probe.JAX_GPU) else []
        # The other frameworks' checks also take this compile as the sign that the job has a use for the GPU.
        if wants_compile(session, "jax") or Probe.JAX_GPU in session.wanted:
            work.append(on_first_good_gpu(session, compile_on))
    await asyncio.gather(*work)
    note_silence(framework, facts.jax.imported)
    await follow_up(session, "jax", framework, facts.jax.imported)


async def xla_search(session: Session) -> None:
    if packages := xla_users(session):
        described = msgspec.to_builtins(packages)
        session.facts.xla = await session.in_target().call(XlaSearch, "frameworks.libdevice:search", packages=described)
