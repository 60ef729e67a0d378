"""Collects the installed packages' records. The mapped libraries come from the frameworks' own collectors."""

import asyncio

from gpucheck.domains.facts import Probe
from gpucheck.domains.frameworks import collectors as frameworks
from gpucheck.domains.frameworks.imported import libs_alone
from gpucheck.domains.libs.facts import Packages
from gpucheck.domains.session import Session

COLLECTORS = {"torch": frameworks.torch, "tensorflow": frameworks.tensorflow, "jax": frameworks.jax}


async def packages(session: Session) -> None:
    has_torch = bool(session.facts.package("torch"))
    session.facts.libs.packages = await session.in_target().call(
        Packages, "environment.distributions:examine", has_torch=has_torch
    )


async def collect(session: Session) -> None:
    facts = session.facts
    installed = [name for name in COLLECTORS if facts.package(name)]
    work = [packages(session)] if installed and Probe.PACKAGES in session.wanted else []
    if libs_alone(session):
        left_out = {*facts.job.ignored_frameworks, *session.collectors}
        await asyncio.gather(*work, *(COLLECTORS[name](session) for name in installed if name not in left_out))
    else:
        await asyncio.gather(*work)
