"""What the probes of one run share: the facts so far, the deadline, and access to the GPUs."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar

from gpucheck import clock
from gpucheck.domains.cuda.facts import EXCLUSIVE_MODE
from gpucheck.domains.facts import Facts, Gpu, Probe
from gpucheck.domains.python.choose import command_for
from gpucheck.process.probe_process import ProbeProcess
from gpucheck.process.python import Interpreter
from gpucheck.process.steps import Task

T = TypeVar("T", bound=Task)
R = TypeVar("R")

# cuBLAS, torch and TensorFlow each need a context and their libraries' kernels on the GPU.
ROOM_TO_SHARE = 6 << 30
# Generous for one framework with its context, so that our own probes never exhaust a small --mem.
HOST_MEMORY_PER_TASK = 2 << 30


class Session:
    def __init__(self, facts: Facts, wanted: set[Probe], deadline: float) -> None:
        self.facts = facts
        self.wanted = wanted
        self.deadline = deadline
        self.budget = deadline - clock.now()
        self.target: Interpreter | None = None  # set once it is known to run probes
        self.running: list[str] = []  # for the progress line
        self.occupancy_read = asyncio.Event()
        self.gpus_counted = asyncio.Event()
        self.bare_work: dict[int, asyncio.Future[None]] = {}
        self._turns: dict[int, asyncio.Lock] = {}
        self._hung: set[int] = set()
        self._processes: list[Interpreter] = []
        self._once: dict[str, asyncio.Future[Any]] = {}
        self.collectors: dict[str, asyncio.Future[None]] = {}

    def start(self, command: list[str] | None) -> Interpreter:
        """Starts a Python; None is gpucheck's own."""
        self._processes.append(Interpreter(command, self.deadline))
        return self._processes[-1]

    @functools.cached_property
    def _own(self) -> Interpreter:
        return self.start(None)

    @property
    def target_usable(self) -> bool:
        return self.target is not None

    def in_own_python(self) -> ProbeProcess:
        """A fresh process with psutil and pynvml."""
        return self._own.branch()

    def in_target(self, changes: Mapping[str, str | None] | None = None) -> ProbeProcess:
        """A fresh process of the job's Python. `changes` sets variables, or with None unsets them. When the target
        cannot run probes, gpucheck's own Python still checks the node."""
        if self.target is None:
            return self.in_own_python()
        return self.start(command_for(self.facts.target, changes)) if changes else self.target.branch()

    async def once(self, key: str, work: Callable[[], Awaitable[R]]) -> R:
        """Work that several collectors need, such as an import, is done for whichever asks first."""
        if key not in self._once:
            self._once[key] = asyncio.ensure_future(work())
        result: R = await self._once[key]
        return result

    async def after(self, *labels: str) -> None:
        """Waits for those of these collectors that run at all. Their errors are for whoever started them."""
        if running := [self.collectors[label] for label in labels if label in self.collectors]:
            await asyncio.wait(running)

    @contextlib.contextmanager
    def doing(self, label: str) -> Iterator[None]:
        self.running.append(label)
        try:
            yield
        finally:
            self.running.remove(label)

    async def head_start(self, work: Awaitable[object], seconds: float) -> None:
        """Waits for work that should come first, but not so long that a hang in it costs the rest."""
        await asyncio.wait([asyncio.ensure_future(work)], timeout=min(seconds, self.budget / 3))

    @functools.cached_property
    def _slots(self) -> asyncio.Semaphore:
        node = self.facts.system.node.value
        limit = node and node.memory_limit
        return asyncio.Semaphore(max(1, limit // HOST_MEMORY_PER_TASK) if limit else 1 << 16)

    async def usable(self, gpu: Gpu) -> bool:
        if gpu.index not in self.bare_work:  # an AMD GPU, which only torch can try
            return True
        await self.bare_work[gpu.index]
        return gpu.cuda.context.ok and not gpu.cuda.stuck and gpu.index not in self._hung

    async def on_gpu(self, gpu: Gpu, work: Callable[[], Awaitable[T]]) -> T | None:
        """Does the work once the GPU is known to answer, taking turns where it cannot be shared."""
        if not await self.usable(gpu):
            return None
        memory = gpu.cuda.context.value
        exclusive = gpu.device and gpu.device.compute_mode == EXCLUSIVE_MODE
        alone = exclusive or (memory and memory.free < ROOM_TO_SHARE)
        async with self._turns.setdefault(gpu.index, asyncio.Lock()) if alone else contextlib.nullcontext():
            if gpu.index in self._hung:
                return None
            async with self._slots:
                task = await work()
            if task.stuck:
                self._hung.add(gpu.index)
            return task

    async def each_gpu(self, work: Callable[[Gpu], Awaitable[None]]) -> None:
        await self.gpus_counted.wait()
        await asyncio.gather(*map(work, self.facts.gpus))

    async def close(self) -> None:
        await asyncio.gather(*(process.close() for process in self._processes))
        self.facts.bugs += [bug for process in self._processes for bug in process.bugs]
