"""Turns the records of one probe task into typed facts."""

import asyncio
import signal
import time
from typing import Any, TypeVar

import msgspec

from gpucheck.facts.step import Task

T = TypeVar("T", bound=Task)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


class Recording:
    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}
        self.current: str | None = None
        self.began = time.monotonic()
        self.hangs_at = float("inf")
        self.finished = False
        self.changed = asyncio.Event()

    def take(self, record: dict[str, Any]) -> None:
        if "begin" in record:
            self.current, self.began = str(record["begin"]), time.monotonic()
            self.hangs_at = self.began + float(record["limit"] or "inf")
        elif "step" in record:
            self.fields[str(record["step"])] = record["result"]
            self.current, self.hangs_at = None, float("inf")
        elif "exit" in record:
            self.finish(record["exit"], record.get("log", []))
        self.changed.set()

    def finish(self, status: int | None, log: list[str]) -> None:
        """Without a status, the process did not end by itself, and its last step is not to blame."""
        if status is not None:
            self.interrupt("killed" if status == -signal.SIGKILL else "crashed", f"the process {describe_exit(status)}")
        self.fields["log"] = log
        self.finished = True
        self.changed.set()

    def interrupt(self, state: str, message: str) -> None:
        if self.current:
            self.fields[self.current] = {"state": state, "message": message}
            self.current = None

    def give_up(self) -> None:
        now = time.monotonic()
        self.interrupt("hung" if now >= self.hangs_at else "timed_out", f"no answer after {now - self.began:.0f} s")

    async def wait(self, deadline: float) -> None:
        """Until the task ends, its current step outlasts its limit, or the deadline."""
        while not self.finished and (left := min(deadline, self.hangs_at) - time.monotonic()) > 0:
            self.changed.clear()
            alarm = asyncio.get_running_loop().call_later(left, self.changed.set)
            try:
                await self.changed.wait()
            finally:
                alarm.cancel()

    def facts(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.fields, kind)
        except msgspec.ValidationError as error:
            return kind(log=[f"the probe's answer made no sense: {error}"])
