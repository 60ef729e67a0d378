"""Runs the wanted probes in order: the CPU before our own load distorts it, then all the rest side by side."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from gpucheck import clock
from gpucheck.debug import traceback_lines
from gpucheck.domains.driver import probes as node
from gpucheck.domains.extensions import probes as extensions
from gpucheck.domains.facts import GPU_PROBES, Facts, Probe
from gpucheck.domains.frameworks import collectors as frameworks
from gpucheck.domains.gpu import probes as health
from gpucheck.domains.host import probes as host
from gpucheck.domains.jit import probes as jit
from gpucheck.domains.libs import probes as libs
from gpucheck.domains.links import probes as links
from gpucheck.domains.load import probes as load
from gpucheck.domains.network import probes as network
from gpucheck.domains.packages import installer_probe as installer
from gpucheck.domains.python.probes import survey_target
from gpucheck.domains.session import Session
from gpucheck.errors import UsageError
from gpucheck.process.steps import Bug
from gpucheck.schedulers.current import printable

Collector = Callable[[Session], Awaitable[None]]
Progress = Callable[[list[str]], None]

CPU_WAIT, TARGET_WAIT = 10.0, 60.0
# On a crowded node or a slow file system, loading gpucheck takes more of --timeout than is kept for it.
LATE_START = max(0.0, time.monotonic() - clock.STARTED - 1.0)
# Each runs if any of its probes is wanted.
NODE_COLLECTORS: tuple[tuple[str, Collector, set[Probe]], ...] = (
    ("driver", node.nvml, {Probe.DRIVER}),
    ("cuda", node.cuda, {Probe.DRIVER}),
    ("gpu", health.collect, {Probe.HEALTH, Probe.OCCUPANCY, Probe.KERNEL_LOG}),
    ("cublas", node.cublas, {Probe.CUBLAS}),
)
TARGET_COLLECTORS: tuple[tuple[str, Collector, set[Probe]], ...] = (
    ("torch", frameworks.torch, {Probe.TORCH}),
    ("tensorflow", frameworks.tensorflow, {Probe.TENSORFLOW, Probe.XLA_COMPILE}),
    ("jax", frameworks.jax, {Probe.JAX, Probe.XLA_COMPILE}),
    ("libdevice", frameworks.xla_search, {Probe.XLA_SEARCH}),
    ("network", network.collect, {Probe.NETWORK, Probe.FABRIC}),
    ("libs", libs.collect, {Probe.LIBS, Probe.PACKAGES}),
    ("extensions", extensions.collect, {Probe.EXTENSIONS, Probe.BF16}),
    ("jit", jit.collect, {Probe.JIT, Probe.JIT_COMPILE}),
    ("host", host.collect, {Probe.HOST, Probe.STORAGE}),
    ("installer", installer.collect, installer.USED_BY),
    ("links", links.collect, {Probe.PEERS, Probe.ALL_REDUCE}),
)


async def gather(session: Session, measured: Callable[[], None] | None) -> None:
    def begin(label: str, collector: Collector) -> asyncio.Future[None]:
        async def labelled() -> None:
            with session.doing(label):
                try:
                    await collector(session)
                except UsageError:
                    raise
                except Exception as error:  # one broken collector must not cost the others' findings
                    problem = f"{type(error).__name__}: {error}"
                    session.facts.bugs.append(Bug(f"collecting {label}", problem, traceback_lines(error)))

        session.collectors[label] = asyncio.ensure_future(labelled())
        return session.collectors[label]

    survey = begin("python", survey_target)
    if Probe.CPU in session.wanted:
        await session.head_start(begin("cpu", node.cpu), CPU_WAIT)
    if measured:
        measured()
    if Probe.DRIVER not in session.wanted:
        session.gpus_counted.set()
    await session.head_start(survey, TARGET_WAIT)
    for collectors in (NODE_COLLECTORS, TARGET_COLLECTORS):
        if survey.done() or collectors is TARGET_COLLECTORS:
            await survey
        for label, collector, probes in collectors:
            if probes & session.wanted:
                begin(label, collector)
    await asyncio.gather(*session.collectors.values())
    if Probe.LOAD in session.wanted:  # alone, so that our other work does not slow one GPU
        await begin("load", load.collect)


async def report_progress(session: Session, progress: Progress) -> None:
    while True:
        progress(session.running)
        await asyncio.sleep(0.1)


def collect(
    facts: Facts,
    wanted: set[Probe],
    seconds: float,
    progress: Progress | None = None,
    measured: Callable[[], None] | None = None,
) -> None:
    """Fills `facts`, giving up on every probe after `seconds`. `measured` is told when load no longer distorts them."""

    async def main() -> None:
        deadline = clock.now() + max(seconds - LATE_START, seconds / 2)
        session = Session(facts, wanted if facts.job.gpus else wanted - GPU_PROBES, deadline)
        ticker = asyncio.ensure_future(report_progress(session, progress)) if progress else None
        try:
            await gather(session, measured)
        finally:
            if ticker:
                ticker.cancel()
            await session.close()

    asyncio.run(main())
    facts.target.path = printable(facts.target.path)
