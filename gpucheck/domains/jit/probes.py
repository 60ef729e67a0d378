"""Tries the compilers and caches in forks of one process, so that a hung mount hides nothing else."""

import asyncio

from gpucheck.domains.extensions.facts import Trial
from gpucheck.domains.extensions.probes import one_gpu_of_each_model, trial_on
from gpucheck.domains.facts import Probe
from gpucheck.domains.frameworks.collectors import imported_torch
from gpucheck.domains.jit.facts import Cache, Folder, NvccSearch, Toolchain, Triton
from gpucheck.domains.session import Session
from gpucheck.process.probe_process import ProbeProcess


async def caches(session: Session, probe: ProbeProcess) -> None:
    jit = session.facts.jit
    triton = jit.triton_package.folder.value
    variables = ["TRITON_CACHE_DIR"] if triton else []
    variables += ["TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"] if session.facts.package("torch") else []
    work = (
        probe.fork(Cache, "frameworks.compile_caches:examine_cache", variable=one, triton_folder=triton)
        for one in variables
    )
    jit.local, found = await asyncio.gather(
        probe.fork(Folder, "frameworks.compile_caches:find_local_folder"), asyncio.gather(*work)
    )
    jit.caches = dict(zip(variables, found, strict=True))


async def torch_compile(session: Session) -> None:
    facts, framework = session.facts, await imported_torch(session)
    build = facts.torch.imported.build.value
    if framework is None or build is None or build.version.startswith(("0.", "1.")):
        return
    if not facts.job.gpus:
        facts.jit.compiled = await framework.probe.fork(Trial, "frameworks.jit:try_torch_compile", index=None)
    elif facts.jit.triton_package.folder.value and (gpus := await one_gpu_of_each_model(session)):
        facts.jit.compiled = await trial_on(framework, gpus[0], Trial, "frameworks.jit:try_torch_compile")


async def collect(session: Session) -> None:
    if not session.target_usable:
        return
    facts, jit, probe = session.facts, session.facts.jit, session.in_target()
    jit.triton_package = await probe.call(Folder, "frameworks.triton_package:find_triton")
    torch, has_triton = facts.package("torch"), bool(jit.triton_package.folder.value)
    if not (torch or has_triton):
        return
    deep = Probe.JIT_COMPILE in session.wanted

    async def toolchain() -> None:
        jit.toolchain = await probe.fork(Toolchain, "frameworks.jit:try_toolchain")

    async def nvcc() -> None:
        if torch:
            jit.nvcc = await probe.fork(NvccSearch, "frameworks.jit:try_nvcc")

    async def triton() -> None:
        if has_triton and facts.job.gpus:
            jit.triton = await probe.fork(Triton, "frameworks.jit:try_triton", deep=deep)

    await asyncio.gather(
        toolchain(), nvcc(), triton(), caches(session, probe), *([torch_compile(session)] if deep else [])
    )
