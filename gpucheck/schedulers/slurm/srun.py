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
from gpucheck.errors import BadInterpreter, UsageError
from gpucheck.process.commands import start, variables_without
from gpucheck.schedulers.interface import LaunchError

MARKER = "@gpucheck"
_LONGEST_MESSAGE, _REAP_SECONDS = 32 << 20, 0.05
_LOG_LINES, LONGEST_LINE = 8, 300
_FROZEN_AFTER = 30.0  # seconds without a beat, after which a node counts as frozen
# They shape the job's own steps or move their streams, or would have each node save, requeue or print its own way.
_NOT_INHERITED = (
    r"(?:GPUCHECK_\w+|SRUN_(CPUS_PER_TASK|INPUT|OUTPUT|ERROR)|SLURM_(NTASKS\w*|NPROCS|GPUS|GPUS_PER_\w+|GPU_BIND|TRES_\w+"
    r"|CPUS_PER_(TASK|GPU)|CPU_BIND\w*|DISTRIBUTION|HOSTFILE|NNODES|JOB_NUM_NODES|(JOB_)?NODELIST|EXACT|EXCLUSIVE|STD(IN|OUT|ERR)MODE|UNBUFFEREDIO))$"
)
_LABELLED = re.compile(r" *([0-9]+): (.*)", re.DOTALL)
_HELLO = re.compile(rf"{MARKER} hello (\S+) ([0-9]*)")
_LAUNCH_FAILED = re.compile(r"Task launch for \S+ failed on node (\S+): ")


@dataclass(eq=False)
class RemoteTask:
    """One node's part of a step. Times are of gpucheck's own clock."""

    node: str
    step: "JobStep"
    started: float | None = None
    last_beat: float | None = None
    clock_offset: float | None = None  # seconds ahead of ours; delay only lowers a reading, so the highest is kept
    status: int | None = None
    launch_error: LaunchError | None = None
    usage_error: UsageError | None = None  # why gpucheck refused to run there
    log: list[str] = field(default_factory=list)
    messages: list[bytes] = field(default_factory=list)
    parts: bytearray = field(default_factory=bytearray)

    @property
    def quiet_seconds(self) -> float:
        """Seconds since its last beat or, if Slurm has not started it, since the step began."""
        if self.started is None:
            return self.step.polled_at - self.step.began
        return self.step.polled_at - self.last_beat if self.last_beat else 0.0

    @property
    def is_lost(self) -> bool:
        """Whether nothing more will come from it."""
        gone_quiet = self.last_beat is not None and self.quiet_seconds > _FROZEN_AFTER
        return self.status is not None or self.launch_error is not None or self.step.ended or gone_quiet

    def handle_line(self, line: str) -> None:
        kind, _, rest = line.removeprefix(MARKER + " ").partition(" ") if line.startswith(MARKER) else ("", "", "")
        with contextlib.suppress(ValueError):
            if kind == "beat":
                offset = float(rest) - time.time()
                self.last_beat = clock.now()
                self.clock_offset = offset if self.clock_offset is None else max(offset, self.clock_offset)
            elif kind == "part" and len(self.parts) < _LONGEST_MESSAGE:
                self.parts += rest.encode()
            elif kind == "end":
                self.messages.append(bytes(self.parts))
                self.parts.clear()
            elif kind in ("usage-error", "bad-interpreter"):
                self.usage_error = UsageError(rest) if kind == "usage-error" else BadInterpreter(rest)
            elif kind == "exit":
                self.status = int(rest)
            elif not kind and line.strip():
                self.log = [*self.log, line[:LONGEST_LINE]][-_LOG_LINES:]


def launch_error(message: str) -> LaunchError:
    if re.search(r"connection fail|No route|unreachable|refused|resolve", message, re.IGNORECASE):
        return LaunchError("unreachable", message)
    return LaunchError("frozen" if "timed out" in message.lower() else "other", message)


class JobStep:
    def __init__(self, command: list[str], nodes: Sequence[str], with_stdin: bool) -> None:
        try:
            # The variables do what --overlap and --whole do, and an srun that is too old for those passes them over.
            variables = variables_without(_NOT_INHERITED) | {"SLURM_OVERLAP": "1", "SLURM_WHOLE": "1"}
            self.process = start(command, variables, with_stdin)
        except OSError as error:
            raise UsageError(f"cannot run srun: {error.strerror}") from None
        self.ended = False
        self.number: int | None = None  # Slurm's, once a node has told it
        self.began = self.polled_at = clock.now()
        self.tasks = {node: RemoteTask(node, self) for node in nodes}
        self.log: list[str] = []  # srun's own words
        self.unread = {pipe: b"" for pipe in (self.process.stdout, self.process.stderr) if pipe}
        self.unsent = b""
        self._labels: dict[str, RemoteTask] = {}
        if self.process.stdin:
            os.set_blocking(self.process.stdin.fileno(), False)

    @property
    def has_work(self) -> bool:
        return any(task.started and task.status is None for task in self.tasks.values())

    def handle_line(self, line: str) -> None:
        if labelled := _LABELLED.fullmatch(line):
            label, text = labelled.groups()
            if task := self._labels.get(label):
                task.handle_line(text)
                return
            if (hello := _HELLO.fullmatch(text)) and (task := self.tasks.get(hello[1])):
                self.number = int(hello[2]) if hello[2] else self.number
                self._labels[label], task.started = task, clock.now()
                return
        if (failed := _LAUNCH_FAILED.search(line)) and failed[1] in self.tasks:
            self.tasks[failed[1]].launch_error = launch_error(line[failed.end() :][:LONGEST_LINE])
        if line.strip() and "lacks support for cpu binding" not in line and len(self.log) < _LOG_LINES:
            self.log.append(line[:LONGEST_LINE])

    def read(self, pipe: IO[bytes]) -> bool:
        data = pipe.read(1 << 16)
        *lines, unread = (self.unread[pipe] + (data or b"\n")).split(b"\n")
        self.unread[pipe] = unread[-(1 << 16) :]
        for line in lines:
            self.handle_line(line.decode("utf-8", "replace"))
        return bool(data)

    def write(self) -> None:
        if self.unsent and self.process.stdin and not self.process.stdin.closed:
            try:
                self.unsent = self.unsent[self.process.stdin.write(self.unsent) or 0 :]
            except OSError:
                self.unsent = b""

    def kill(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait(_REAP_SECONDS)
        self.ended = True
