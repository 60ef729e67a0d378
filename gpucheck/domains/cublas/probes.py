"""Loads the cuBLAS that the job would use, and multiplies with it on each GPU."""

import asyncio

from gpucheck.domains.cublas.facts import Cublas, CublasGpu
from gpucheck.domains.cuda.probes import listed_gpus
from gpucheck.domains.driver.probes import CUDA_START
from gpucheck.domains.facts import Facts, Gpu
from gpucheck.domains.session import Session, collects
from gpucheck.engine.probe_spec import Arguments, ProbeSpec


def which_cublas(facts: Facts) -> Arguments:
    """How to search: for the CUDA version of the first framework that has one, and in that framework's order."""
    packages = {name: facts.package(name) for name in ("torch", "tensorflow", "jax")}
    majors = {name: package.cuda_major for name, package in packages.items() if package and package.cuda_major}
    user = next(iter(majors), "")
    driver_major = (facts.cuda.version.value or 0) // 1000
    return {"wanted": majors.get(user), "wheels_first": user != "tensorflow", "driver_major": driver_major}


CUBLAS_LOAD = ProbeSpec(
    "nvidia.cublas:load",
    Cublas,
    which_cublas,
    python="job_if_ready",
    needs_gpu=True,
    after=[CUDA_START],
    expects=("values['library']", "no cuBLAS was found"),
)
CUBLAS_WORK = ProbeSpec(
    "nvidia.cublas:exercise",
    CublasGpu,
    which_cublas,
    python="job_if_ready",
    per_gpu="index",
    needs_gpu=True,
    after=[CUBLAS_LOAD],
    shares_context=True,
)


@collects(CUBLAS_LOAD, CUBLAS_WORK)
async def _try_cublas(session: Session) -> None:
    facts = session.facts

    async def multiply(gpu: Gpu) -> None:
        # The bare work turned the driver's cache of compiled PTX off, and an old cuBLAS is very slow without it.
        if await session.gpus.usable(gpu) and facts.cublas.predates(gpu.device):
            await session.gpus.retire_workers(gpu)
        gpu.cublas = await session.run_on(gpu, CUBLAS_WORK)

    if facts.cuda.init.value:
        facts.cublas = await session.run(CUBLAS_LOAD)
    if facts.cublas.version.ok and session.wants(CUBLAS_WORK):
        await asyncio.gather(*map(multiply, await listed_gpus(session)))
