"""Imports JAX once, and forks its work on the GPUs from that."""

import asyncio
from dataclasses import replace

from gpucheck.domains.cuda.probes import listed_gpus
from gpucheck.domains.facts import Gpu
from gpucheck.domains.frameworks.probes import LIBRARIES, Framework, inspect_libraries
from gpucheck.domains.frameworks.retry import follow_up
from gpucheck.domains.jax.facts import JaxGpu, JaxImport
from gpucheck.domains.libdevice.facts import XlaCompile
from gpucheck.domains.libdevice.probes import compile_on_one_gpu, xla_users
from gpucheck.domains.libs.facts import Inspection
from gpucheck.domains.session import Session, collects
from gpucheck.engine.probe_spec import ProbeSpec

JAX_IMPORT = ProbeSpec("frameworks.jax:load", JaxImport, framework="jax")
JAX_WORK = ProbeSpec(
    "frameworks.jax:exercise",
    JaxGpu,
    per_gpu="uuid",
    needs_gpu=True,
    forked_from=JAX_IMPORT,
    shares_context=True,
    expects=("'GPU' in values.get('devices', [])", "JAX lists no GPU"),
)
JAX_COMPILE = ProbeSpec(
    "frameworks.jax:compile_with_xla",
    XlaCompile,
    per_gpu="uuid",
    needs_gpu=True,
    forked_from=JAX_IMPORT,
    shares_context=True,
)
JAX = Framework("jax", JAX_IMPORT, replace(LIBRARIES, forked_from=JAX_IMPORT), JAX_WORK)


async def _work_on_gpus(session: Session, compiles: bool) -> None:
    jax = session.facts.jax

    async def exercise(gpu: Gpu) -> None:
        task = await session.run_on(gpu, JAX_WORK)
        jax.gpus[gpu.id] = task  # only now is its id known

    async def compile_kernel() -> None:
        # The other frameworks' checks also take this compile as the sign that the job has a use for the GPU.
        if compiles or session.wants(JAX_WORK):
            jax.xla = await compile_on_one_gpu(session, JAX_COMPILE)

    gpus = await listed_gpus(session) if session.wants(JAX_WORK) else []
    await asyncio.gather(*map(exercise, gpus), compile_kernel())


@collects(JAX_IMPORT, JAX_WORK, JAX_COMPILE)
async def _try_jax(session: Session) -> None:
    facts, package, inspection = session.facts, session.facts.package("jax"), Inspection()
    compiles = session.wants(JAX_COMPILE) and "jax" in xla_users(facts)
    if not (package and (session.wants(JAX_IMPORT) or compiles)):
        return
    facts.jax.imported = await session.run_and_keep(JAX_IMPORT)
    if build := facts.jax.imported.build.value:
        if build.started_cuda:
            session.started_cuda.add(JAX_IMPORT)
        inspecting = asyncio.ensure_future(inspect_libraries(session, JAX))
        if package.build == "cuda" and not build.kept_off_gpu:
            await _work_on_gpus(session, compiles)
        inspection = await inspecting
    await follow_up(session, JAX, facts.jax.imported, inspection)
