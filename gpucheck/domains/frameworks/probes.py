"""What the frameworks' collectors share."""

from dataclasses import dataclass
from typing import Any

from gpucheck.domains.libs.facts import Inspection
from gpucheck.domains.session import Session
from gpucheck.engine.probe_spec import ProbeSpec

# Listed for each framework that is imported, by that framework's `inspect` probe.
LIBRARIES = ProbeSpec("frameworks.mapped:report_libraries", Inspection)


@dataclass(frozen=True)
class Framework:
    """One framework's probes. The last two are forked from the first."""

    name: str
    load: ProbeSpec[Any]
    inspect: ProbeSpec[Inspection]
    work: ProbeSpec[Any]


async def inspect_libraries(session: Session, framework: Framework) -> Inspection:
    return await session.run_if(session.wants(LIBRARIES), framework.inspect)
