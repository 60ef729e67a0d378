"""Runs outside commands side by side, each with a deadline and bounded output."""

import contextlib
import os
import selectors
import signal
import subprocess
from collections.abc import Mapping, Sequence

from msgspec import Struct

from gpucheck import clock
from gpucheck.process.guard import Guard, end_holders
from gpucheck.process.recording import describe_exit

LONGEST_OUTPUT, LONGEST_ERRORS = 1 << 20, 16 << 10
POLL, EXIT_GRACE = 0.05, 0.3


class Output(Struct):
    text: str = ""
    errors: str = ""
    problem: str | None = None  # why it did not succeed; `text` is what it had printed by then


class Ends:
    """The start and the end of a stream."""

    def __init__(self, limit: int) -> None:
        self.half, self.kept, self.dropped = limit // 2, bytearray(), False

    def add(self, data: bytes) -> None:
        self.kept += data
        if len(self.kept) > 2 * self.half:
            del self.kept[self.half : -self.half]
            self.dropped = True

    def text(self) -> str:
        data = self.kept
        if self.dropped:  # whole lines only: half a secret is no longer recognised as one
            head, tail = data[: self.half].rpartition(b"\n")[0], data[self.half :].partition(b"\n")[2]
            data = head + b"\n[... left out ...]\n" + tail
        return data.decode("utf-8", "replace")


class Running:
    def __init__(self, command: Sequence[str], limit: int, variables: Mapping[str, str] | None) -> None:
        # Its own pipes and session, so that an abandoned process holds neither the job's output nor its terminal.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=variables,
            start_new_session=True,
        )
        assert self.process.stdout and self.process.stderr
        self.streams = {self.process.stdout: Ends(limit), self.process.stderr: Ends(LONGEST_ERRORS)}

    def output(self, seconds: float) -> Output:
        text, errors = (ends.text() for ends in self.streams.values())
        status = self.process.returncode
        if status is None:
            return Output(text, errors, f"no answer after {seconds:g} s")
        if status == 0:
            return Output(text, errors)
        said = (errors.strip() or text.strip()).partition("\n")[0][:200]
        return Output(text, errors, f"it {describe_exit(status)}" + (f": {said}" if said else ""))

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        end_holders(self.streams)
        for pipe in self.streams:
            pipe.close()


def read_until(deadline: float, running: list[Running]) -> None:
    with selectors.DefaultSelector() as selector:
        for pipe, ends in (stream for one in running for stream in one.streams.items()):
            selector.register(pipe, selectors.EVENT_READ, ends)
        while clock.now() < deadline:
            # The exit decides, not the pipe's end: a daemon that the command started may keep the pipe.
            ended = None not in [one.process.poll() for one in running]
            ready = selector.select(0 if ended else POLL if selector.get_map() else POLL / 20)
            if ended and not ready:
                return
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 16):
                    key.data.add(data)
                else:
                    selector.unregister(key.fileobj)


def run_all(
    commands: Mapping[str, Sequence[str]],
    seconds: float,
    limit: int = LONGEST_OUTPUT,
    variables: Mapping[str, str] | None = None,
) -> dict[str, Output]:
    """One output for each name. `variables` replaces the environment."""
    deadline = clock.now() + seconds
    outputs: dict[str, Output] = {}
    running: dict[str, Running] = {}
    guard = None
    try:
        for name, command in commands.items():
            try:
                running[name] = Running(command, limit, variables)
            except FileNotFoundError:
                outputs[name] = Output(problem=f"{command[0]} was not found")
            except OSError as error:
                outputs[name] = Output(problem=f"cannot run {command[0]}: {error.strerror}")
        # Stopping srun would end its step, and the step that requeues a job must outlive gpucheck.
        guard = Guard([one.process.pid for name, one in running.items() if commands[name][0] != "srun"])
        read_until(deadline, list(running.values()))
        outputs |= {name: one.output(seconds) for name, one in running.items()}
    finally:
        for one in running.values():
            one.kill()
        # A process stuck in the driver survives SIGKILL, so it is waited for briefly and then abandoned.
        give_up = clock.now() + EXIT_GRACE
        for one in running.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                one.process.wait(max(0, give_up - clock.now()))
            one.close()
        if guard:
            guard.dismiss()
    return {name: outputs[name] for name in commands}
