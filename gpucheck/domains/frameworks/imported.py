"""A process that has imported a framework, and the work that is forked from it."""

from collections.abc import Mapping
from typing import Any, TypeVar

from gpucheck.domains.facts import Gpu, Probe
from gpucheck.domains.libs.facts import Inspection
from gpucheck.domains.session import Session
from gpucheck.process.steps import Task

T = TypeVar("T", bound=Task)


async def after_fresh_import(
    session: Session, module: str, changes: Mapping[str, str | None], kind: type[T], function: str, **arguments: Any
) -> T:
    fresh = session.in_target(changes)
    mask = {"uuid": arguments["uuid"]} if "uuid" in arguments else {}  # too late to set after the import
    await fresh.call(Task, f"frameworks.{module}:load", **mask)
    task = await fresh.call(kind, function, **arguments)
    await fresh.close()
    return task


class Framework:
    """A probe that has imported a framework, and forks for each task."""

    def __init__(self, session: Session, module: str) -> None:
        self.session, self.module = session, module
        self.probe = session.in_target()
        self.forkable = True
        self.inspection = Inspection()

    async def on_gpu(self, gpu: Gpu, kind: type[T], function: str, **arguments: Any) -> T:
        async def work() -> T:
            if self.forkable:
                return await self.probe.fork(kind, function, **arguments)
            # The import started CUDA, which does not survive a fork: import again, and work in that process.
            return await after_fresh_import(self.session, self.module, {}, kind, function, **arguments)

        return await self.session.on_gpu(gpu, work) or kind()

    async def inspect(self, function: str = "frameworks.mapped:report_libraries") -> None:
        if Probe.LIBS in self.session.wanted:
            self.inspection = await self.probe.fork(Inspection, function)


def mask_for(session: Session, gpu: Gpu) -> str | None:
    return gpu.device.uuid if gpu.device and len(session.facts.gpus) > 1 else None


def libs_alone(session: Session) -> bool:
    """The libs checks look at the frameworks that are being checked. Asked for without any, they try them all."""
    return Probe.LIBS in session.wanted and not session.wanted & {Probe.TORCH, Probe.TENSORFLOW, Probe.JAX}


def wants_work(session: Session, probe: Probe) -> bool:
    return probe in session.wanted or (libs_alone(session) and Probe.CUDA in session.wanted)
