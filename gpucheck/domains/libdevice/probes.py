"""Repeats XLA's search for libdevice and ptxas. The frameworks' own collectors then have it compile."""

import msgspec

from gpucheck.domains.cuda.probes import sound_gpus
from gpucheck.domains.facts import Facts
from gpucheck.domains.libdevice.facts import XlaCompile, XlaSearch
from gpucheck.domains.python.facts import Package
from gpucheck.domains.session import Session, collects
from gpucheck.engine.probe_spec import ProbeSpec


def xla_users(facts: Facts) -> dict[str, Package]:
    """The CUDA builds of TensorFlow and JAX that are being checked."""
    packages = {name: facts.package(name) for name in ("tensorflow", "jax") if name not in facts.job.ignored_frameworks}
    return {name: package for name, package in packages.items() if package and package.build == "cuda"}


XLA_SEARCH = ProbeSpec(
    "frameworks.libdevice:search", XlaSearch, lambda facts: {"packages": msgspec.to_builtins(xla_users(facts))}
)


@collects(XLA_SEARCH)
async def _search(session: Session) -> None:
    if xla_users(session.facts):
        session.facts.xla = await session.run(XLA_SEARCH)


async def compile_on_one_gpu(session: Session, spec: ProbeSpec[XlaCompile]) -> XlaCompile:
    gpu = await anext(sound_gpus(session), None)
    return await session.run_on(gpu, spec) if gpu else XlaCompile()
