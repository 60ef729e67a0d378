"""Collects what the job's rendezvous and transports would meet on this node."""

import asyncio

from gpucheck.domains.facts import Probe
from gpucheck.domains.host.probes import observer
from gpucheck.domains.network.facts import HOST_NAME, Fabric, Network, OwnName
from gpucheck.domains.session import Session

WAIT_FOR_MASTER = 10.0


async def collect(session: Session) -> None:
    facts, probe = session.facts, await observer(session)
    rendezvous = Probe.NETWORK in session.wanted

    async def transports() -> None:
        facts.fabric = await probe.fork(Fabric, "host.network:transports", try_ports=rendezvous)

    async def settings() -> None:
        may_come_late = facts.job.distributed and HOST_NAME.fullmatch(facts.job.variables.get("MASTER_ADDR", ""))
        patience = min(WAIT_FOR_MASTER, session.budget / 4) if may_come_late else 0
        facts.rpc.network = await probe.fork(Network, "host.network:observe", patience=patience)

    async def own_name() -> None:
        # A lone process never needs the name, so it is not worth a lookup that may be slow.
        if facts.job.distributed or facts.job.gpus > 1 or "MASTER_ADDR" in facts.job.variables:
            facts.rpc.own_name = await probe.fork(OwnName, "host.network:own_name")

    await asyncio.gather(transports(), *([settings(), own_name()] if rendezvous else []))
