"""Reads the distributions' records, and torch's cache of extensions."""

from gpucheck.domains.conflicts.facts import Locks, Overlaps
from gpucheck.domains.facts import Facts
from gpucheck.domains.packages.probes import INSTALLER
from gpucheck.domains.session import Session, collects
from gpucheck.engine.probe_spec import Arguments, ProbeSpec


def _torch_folder(facts: Facts) -> Arguments:
    torch = facts.package("torch")
    return {"torch_folder": torch.folder if torch else ""}


_NONE_OVERLAP = "not values['overlaps']", "distributions share files"
OVERLAPS = ProbeSpec("environment.conflicts:find_overlaps", Overlaps, after=[INSTALLER], expects=_NONE_OVERLAP)
LOCKS = ProbeSpec(
    "environment.conflicts:find_locks", Locks, _torch_folder, expects=("not values['locks']", "a lock is left")
)


@collects(OVERLAPS)
async def _find_overlaps(session: Session) -> None:
    if session.target:
        found = session.facts.conflicts.overlaps = await session.run(OVERLAPS)
        for overlap in found.overlaps.value or []:  # so that a fix may name them
            session.facts.target.installer.wheels |= overlap.versions


@collects(LOCKS)
async def _find_locks(session: Session) -> None:
    session.facts.conflicts.locks = await session.run_if(bool(session.facts.package("torch")), LOCKS)
