"""The parent of the job's command under `run --watch` and `debug`.

A node has one for each task, for as long as the job runs, so it imports next to nothing. It passes signals on, has a
whole gpucheck report each event, and exits as the command did.
"""

import errno
import os
import sys
import time

from . import signals
from .relay import Relay, relays_for

_CANNOT_EXECUTE, _NOT_FOUND = 126, 127


def _words_in(path: str) -> "list[bytes]":
    with open(path, "rb") as file:
        return file.read().split(b"\0")[:-1]


def _variables_in(path: str) -> "dict[bytes, bytes]":
    return {name: value for name, _, value in (word.partition(b"=") for word in _words_in(path)) if name}


def _say(message: str) -> None:
    try:
        os.write(2, os.fsencode(f"gpucheck: {message}\n"))
    except OSError:
        return


def _become(path: str, words: "list[str]", variables: "dict[bytes, bytes]") -> None:
    try:
        try:
            os.execve(path, words, variables)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["sh", path, *words[1:]], variables)
    except OSError as error:
        is_missing = error.errno == errno.ENOENT
        _say(f"{words[0]!a}: {'its interpreter was not found' if is_missing else error.strerror}")
        os._exit(_NOT_FOUND if is_missing else _CANNOT_EXECUTE)


class _Parent:
    def __init__(self, task: str, variables: "dict[bytes, bytes]", mailbox: signals.Mailbox) -> None:
        self.task, self.variables, self.mailbox = task, variables, mailbox
        self.reporter = _words_in(task + "/reporter")
        self.job_variables = {**variables, **_variables_in(task + "/variables")}
        self.relays: "list[Relay]" = []

    def start_job(self, path: str, words: "list[str]") -> int:
        self.mailbox.start_witness()
        self.relays = relays_for(self.task)
        job = os.fork()
        if job == 0:
            for relay in self.relays:
                relay.connect()
            self.mailbox.restore()
            _become(path, words, self.job_variables)
        return job

    def start_helper(self, words: "list[bytes]", is_silent: bool = False) -> int:
        """Start it without the job's descriptors. A silent one holds no stream, and so can keep nobody waiting."""
        helper = os.fork()
        if helper == 0:
            try:
                nowhere = os.open(os.devnull, os.O_RDWR)
                for stream in range(3 if is_silent else 2):
                    os.dup2(nowhere, stream)
                signals.close_all_but(0, 1, 2)
                if is_silent:  # and no signal that is meant for the job ends it
                    os.setsid()
                else:
                    signals.ignore_checkpoint_cues()
                    self.mailbox.restore()
                os.execve(words[0], words, self.variables)
            finally:
                os._exit(1)
        return helper

    def watch_over(self, job: int) -> None:
        for relay in self.relays:
            relay.hand_over()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # whoever feeds the job must notice when it stops reading
        with open(self.task + "/job", "w") as file:
            file.write(str(job))
        if os.path.exists(self.task + "/sampler"):
            self.start_helper(_words_in(self.task + "/sampler"), is_silent=True)

    def reap(self, awaited: int) -> "int | None":
        """Collect the children that have ended, and return the wait status of `awaited` if it is among them."""
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid in (0, awaited):
                return status if pid else None
            for relay in self.relays:
                relay.note_exit(pid, status)

    def wait_for(self, child: int, seconds: float = float("inf")) -> "int | None":
        """Pass signals on until the child ends, and return its wait status. None if the time ran out."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                status = self.reap(child)
                if status is not None:
                    return status
                if self.mailbox.forward_next(child, min(3600.0, seconds)) == signals.EVENT:
                    self.start_helper([*self.reporter, b"event"])
            except OSError:  # such as a fork that a limit refused
                time.sleep(0.1)
        return None

    def report_end(self, status: int, seconds: float) -> None:
        for relay in self.relays:
            relay.drain()
        event = b"stopped" if self.mailbox.was_told_to_stop() else b"ended"
        reporter = self.start_helper([*self.reporter, event, b"--status=%d" % os.waitstatus_to_exitcode(status)])
        if self.wait_for(reporter, seconds) is None:
            signals.kill(reporter)


def main() -> None:
    task, seconds, path, *words = sys.argv[1:]
    # Under the C locale, Python has added LC_CTYPE to its own variables.
    variables = _variables_in("/proc/self/environ")
    mailbox = signals.Mailbox()
    try:
        parent = _Parent(task, variables, mailbox)
        job = parent.start_job(path, words)
    except OSError as error:
        _say(f"the job is not watched: {error.strerror}")
        mailbox.restore()
        _become(path, words, variables)
    try:
        parent.watch_over(job)
    except OSError as error:
        _say(f"the job is not watched: {error.strerror}")
    status = parent.wait_for(job) or 0
    try:
        parent.report_end(status, float(seconds))
        mailbox.dismiss_witness()
    finally:
        signals.exit_like(status)
