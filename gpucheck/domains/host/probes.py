"""Collects the job's limits, and tries its folders."""

import asyncio
from typing import get_args

from gpucheck.domains.facts import Probe
from gpucheck.domains.host.debug_variables import DEBUG_VARIABLES
from gpucheck.domains.host.facts import OPTIONAL_ROLES, Folder, Limits, Role
from gpucheck.domains.session import Session
from gpucheck.process.probe_process import ProbeProcess
from gpucheck.process.unfinished import why_unfinished


async def observer(session: Session) -> ProbeProcess:
    """One process in the job's environment for the small looks at it. Only fork from it: a hang would end it."""

    async def start() -> ProbeProcess:
        return session.in_target()

    return await session.once("observer", start)


async def collect(session: Session) -> None:
    host, probe = session.facts.host, await observer(session)
    roles: tuple[Role, ...] = get_args(Role) if Probe.STORAGE in session.wanted else ()
    seconds = session.facts.policy.host.storage_seconds

    async def limits() -> None:
        if Probe.HOST in session.wanted:
            host.limits = await probe.fork(Limits, "host.limits:observe", variables=list(DEBUG_VARIABLES))

    async def folders() -> None:
        tasks = {role: probe.fork(Folder, "host.storage:examine", role=role, seconds=seconds) for role in roles}
        found = dict(zip(tasks, await asyncio.gather(*tasks.values()), strict=True))
        host.folders = {
            role: one
            for role, one in found.items()
            if role not in OPTIONAL_ROLES or one.location.value or why_unfinished(one)
        }

    await asyncio.gather(limits(), folders())
