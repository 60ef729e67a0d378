"""Tries each installed torch extension, and bfloat16, in forks of the one imported torch."""

import asyncio
from typing import Any, TypeVar

from gpucheck.domains.extensions.facts import Bf16Trial, ExtensionSurvey, ExtensionTrial, Trial
from gpucheck.domains.facts import Gpu, Probe
from gpucheck.domains.frameworks.collectors import Framework, imported_torch
from gpucheck.domains.session import Session

T = TypeVar("T", bound=Trial)

AT_ONCE = 3  # each holds a context on the GPU


async def one_gpu_of_each_model(session: Session) -> list[Gpu]:
    """Whether a build has the right kernels depends on the model alone."""
    facts, build = session.facts, session.facts.torch.imported.build.value
    await session.gpus_counted.wait()
    if not (build and facts.job.gpus and (build.rocm if facts.amd_node else build.cuda)):
        return []
    if facts.amd_node:  # only torch can count and name these
        await session.after("torch")
    chosen: dict[str, Gpu] = {}
    for gpu in facts.gpus:
        if gpu.name not in chosen and await session.usable(gpu) and (facts.amd_node or gpu.cuda.memory.ok):
            chosen.setdefault(gpu.name, gpu)
    return list(chosen.values())


async def trial_on(framework: Framework, gpu: Gpu, kind: type[T], function: str, **arguments: Any) -> T:
    trial = await framework.on_gpu(gpu, kind, function, index=gpu.index, **arguments)
    trial.gpu = gpu.index
    return trial


async def collect(session: Session) -> None:
    framework, found = await imported_torch(session), session.facts.extensions
    if framework is None:
        return
    if Probe.EXTENSIONS in session.wanted:
        found.survey = await framework.probe.fork(ExtensionSurvey, "frameworks.extensions:find_extensions")
    gpus, slots = await one_gpu_of_each_model(session), asyncio.Semaphore(AT_ONCE)

    async def try_extension(name: str) -> list[ExtensionTrial]:
        function = "frameworks.extensions:try_extension"
        async with slots:
            if not gpus:
                return [await framework.probe.fork(ExtensionTrial, function, name=name, index=None)]
            return [await trial_on(framework, gpu, ExtensionTrial, function, name=name) for gpu in gpus]

    async def try_bf16() -> None:
        if Probe.BF16 in session.wanted:
            found.bf16 = [await trial_on(framework, gpu, Bf16Trial, "frameworks.extensions:try_bf16") for gpu in gpus]

    names = list(found.survey.installed.value or {})
    _, trials = await asyncio.gather(try_bf16(), asyncio.gather(*map(try_extension, names)))
    found.trials = dict(zip(names, trials, strict=True))
