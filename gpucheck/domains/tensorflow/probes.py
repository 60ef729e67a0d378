"""Imports TensorFlow once, and forks its work on the GPUs from that."""

import asyncio
from dataclasses import replace

from gpucheck.domains.cuda.probes import listed_gpus
from gpucheck.domains.facts import Gpu
from gpucheck.domains.frameworks.probes import LIBRARIES, Framework, inspect_libraries
from gpucheck.domains.frameworks.retry import follow_up
from gpucheck.domains.libdevice.facts import XlaCompile
from gpucheck.domains.libdevice.probes import compile_on_one_gpu, xla_users
from gpucheck.domains.libs.facts import Inspection
from gpucheck.domains.session import Session, collects
from gpucheck.domains.tensorflow.facts import TensorFlowGpu, TensorFlowImport
from gpucheck.engine.probe_spec import ProbeSpec

TENSORFLOW_IMPORT = ProbeSpec("frameworks.tensorflow:load", TensorFlowImport, framework="tensorflow")
TENSORFLOW_WORK = ProbeSpec(
    "frameworks.tensorflow:exercise",
    TensorFlowGpu,
    per_gpu="uuid",
    needs_gpu=True,
    forked_from=TENSORFLOW_IMPORT,
    shares_context=True,
    expects=("'GPU' in values['devices']", "TensorFlow lists no GPU"),
)
TENSORFLOW_COMPILE = ProbeSpec(
    "frameworks.tensorflow:compile_with_xla",
    XlaCompile,
    per_gpu="uuid",
    needs_gpu=True,
    forked_from=TENSORFLOW_IMPORT,
    shares_context=True,
)
TENSORFLOW = Framework(
    "tensorflow", TENSORFLOW_IMPORT, replace(LIBRARIES, forked_from=TENSORFLOW_IMPORT), TENSORFLOW_WORK
)


async def _work_on_gpus(session: Session, compiles: bool) -> None:
    async def exercise(gpu: Gpu) -> None:
        gpu.tensorflow = await session.run_on(gpu, TENSORFLOW_WORK)

    async def compile_kernel() -> None:
        if compiles:
            session.facts.tensorflow.xla = await compile_on_one_gpu(session, TENSORFLOW_COMPILE)

    gpus = await listed_gpus(session) if session.wants(TENSORFLOW_WORK) else []
    await asyncio.gather(*map(exercise, gpus), compile_kernel())


@collects(TENSORFLOW_IMPORT, TENSORFLOW_WORK, TENSORFLOW_COMPILE)
async def _try_tensorflow(session: Session) -> None:
    facts, inspection = session.facts, Inspection()
    compiles = session.wants(TENSORFLOW_COMPILE) and "tensorflow" in xla_users(facts)
    if not (facts.package("tensorflow") and (session.wants(TENSORFLOW_IMPORT) or compiles)):
        return
    facts.tensorflow.imported = await session.run_and_keep(TENSORFLOW_IMPORT)
    if build := facts.tensorflow.imported.build.value:
        if build.started_cuda:
            session.started_cuda.add(TENSORFLOW_IMPORT)
        inspecting = asyncio.ensure_future(inspect_libraries(session, TENSORFLOW))
        if build.cuda:
            await _work_on_gpus(session, compiles)
        inspection = await inspecting
    await follow_up(session, TENSORFLOW, facts.tensorflow.imported, inspection)
