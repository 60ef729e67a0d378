"""One srun step, and the records that its task on each node prints."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO

from gpucheck import clock
from gpucheck.errors import UsageError

MARKER = "@gpucheck"
LONGEST_MESSAGE, REAP_SECONDS = 32 << 20, 0.05
LOG_LINES, LONGEST_LINE = 8, 300
SILENCE = 30.0  # seconds without a beat, after which a node counts as frozen
# They shape the job's own steps or move their streams, or would have each node save, requeue or print its own way.
NOT_INHERITED = re.compile(
    r"GPUCHECK_\w+|SRUN_(CPUS_PER_TASK|INPUT|OUTPUT|ERROR)|SLURM_(NTASKS\w*|NPROCS|GPUS|GPUS_PER_\w+|GPU_BIND|TRES_\w+"
    r"|CPUS_PER_(TASK|GPU)|CPU_BIND\w*|DISTRIBUTION|HOSTFILE|NNODES|JOB_NUM_NODES|(JOB_)?NODELIST|EXACT|EXCLUSIVE|STD(IN|OUT|ERR)MODE|UNBUFFEREDIO)"
)
LABELLED = re.compile(r" *([0-9]+): (.*)", re.DOTALL)
HELLO = re.compile(rf"{MARKER} hello (\S+) ([0-9]*)")
LAUNCH_FAILED = re.compile(r"Task launch for \S+ failed on node (\S+): ")


@dataclass(eq=False)
class Task:
    """One node's part of a step. Times are of gpucheck's own clock."""

    node: str
    step: "Step"
    started: float | None = None
    heard: float | None = None  # its last beat
    clock: float | None = None  # seconds ahead of ours; the way here can only lower a reading, so the highest is kept
    status: int | None = None
    refusal: str | None = None  # why srun could not start it
    log: list[str] = field(default_factory=list)
    messages: list[bytes] = field(default_factory=list)
    parts: bytearray = field(default_factory=bytearray)

    @property
    def silence(self) -> float:
        """Since its last beat or, if Slurm has not started it, since the step began."""
        if self.started is None:
            return self.step.listened_until - self.step.began
        return self.step.listened_until - self.heard if self.heard else 0.0

    @property
    def is_lost(self) -> bool:
        """Nothing more will come from it."""
        gone_quiet = self.heard is not None and self.silence > SILENCE
        return self.status is not None or self.refusal is not None or self.step.ended or gone_quiet

    def take(self, line: str) -> None:
        kind, _, rest = line.removeprefix(MARKER + " ").partition(" ") if line.startswith(MARKER) else ("", "", "")
        with contextlib.suppress(ValueError):
            if kind == "beat":
                offset = float(rest) - time.time()
                self.heard, self.clock = clock.now(), offset if self.clock is None else max(offset, self.clock)
            elif kind == "part" and len(self.parts) < LONGEST_MESSAGE:
                self.parts += rest.encode()
            elif kind == "end":
                self.messages.append(bytes(self.parts))
                self.parts.clear()
            elif kind == "exit":
                self.status = int(rest)
            elif not kind and line.strip():
                self.log = [*self.log, line[:LONGEST_LINE]][-LOG_LINES:]


class Step:
    def __init__(self, command: list[str], nodes: Sequence[str], talks: bool) -> None:
        variables = {key: value for key, value in os.environ.items() if not NOT_INHERITED.fullmatch(key)}
        try:
            # The variables do what --overlap and --whole do, and an srun that is too old for those passes them over.
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if talks else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env=variables | {"SLURM_OVERLAP": "1", "SLURM_WHOLE": "1"},
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"cannot run srun: {error.strerror}") from None
        self.ended = False
        self.number: int | None = None  # Slurm's, once a node has told it
        self.began = self.listened_until = clock.now()
        self.tasks = {node: Task(node, self) for node in nodes}
        self.log: list[str] = []  # srun's own words
        self.unread = {pipe: b"" for pipe in (self.process.stdout, self.process.stderr) if pipe}
        self.unsent = b""
        self._labels: dict[str, Task] = {}
        if self.process.stdin:
            os.set_blocking(self.process.stdin.fileno(), False)

    @property
    def has_work(self) -> bool:
        return any(task.started and task.status is None for task in self.tasks.values())

    def take(self, line: str) -> None:
        if labelled := LABELLED.fullmatch(line):
            label, text = labelled.groups()
            if task := self._labels.get(label):
                task.take(text)
                return
            if (hello := HELLO.fullmatch(text)) and (task := self.tasks.get(hello[1])):
                self.number = int(hello[2]) if hello[2] else self.number
                self._labels[label], task.started = task, clock.now()
                return
        if (failed := LAUNCH_FAILED.search(line)) and failed[1] in self.tasks:
            self.tasks[failed[1]].refusal = line[failed.end() :][:LONGEST_LINE]
        if line.strip() and "lacks support for cpu binding" not in line and len(self.log) < LOG_LINES:
            self.log.append(line[:LONGEST_LINE])

    def read(self, pipe: IO[bytes]) -> bool:
        data = pipe.read(1 << 16)
        *lines, unread = (self.unread[pipe] + (data or b"\n")).split(b"\n")
        self.unread[pipe] = unread[-(1 << 16) :]
        for line in lines:
            self.take(line.decode("utf-8", "replace"))
        return bool(data)

    def write(self) -> None:
        if self.unsent and self.process.stdin and not self.process.stdin.closed:
            try:
                self.unsent = self.unsent[self.process.stdin.write(self.unsent) or 0 :]
            except OSError:
                self.unsent = b""

    def hang_up(self) -> None:
        """Tells the nodes that no more orders will come."""
        if self.process.stdin:
            self.process.stdin.close()

    def kill(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait(REAP_SECONDS)
        self.ended = True
