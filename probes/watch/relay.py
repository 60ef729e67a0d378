"""Copies a stream that goes to a pipe or a socket, and keeps its end for `explain`.

A file can be read back and a terminal must stay one, so the job has those directly. Each relay is a process of its
own, which outlives the parent, and which the parent replaces if it is killed.
"""

import os
import select
import stat

from .signals import close_all_but

_PIECE, _KEPT = 1 << 16, 1 << 20  # each of the two files that take turns grows to _KEPT
_STRAGGLER_MILLISECONDS = 300


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def _keep(path: str, data: bytes) -> None:
    try:
        with open(path, "ab", buffering=0) as file:
            file.write(data)
            if file.tell() > _KEPT and (b"\n" in data or file.tell() > 2 * _KEPT):
                os.replace(path, path + ".old")
    except OSError:  # a full disk costs only the explanation
        return


class Relay:
    def __init__(self, streams: "list[int]", path: str) -> None:
        self.streams, self.path = streams, path
        self.source, self.inlet = os.pipe()
        self.pid = self._start()

    def _start(self) -> int:
        pid = os.fork()
        if pid == 0:
            try:
                close_all_but(self.source, self.streams[0])
                for data in iter(lambda: os.read(self.source, _PIECE), b""):
                    _write_all(self.streams[0], data)
                    _keep(self.path, data)
            finally:
                os._exit(0)
        return pid

    def connect(self) -> None:
        """In the job, before it starts."""
        for stream in self.streams:
            os.dup2(self.inlet, stream)

    def hand_over(self) -> None:
        os.close(self.inlet)

    def note_exit(self, pid: int, status: int) -> None:
        if pid == self.pid and os.WIFSIGNALED(status):
            self.pid = self._start()
        elif pid == self.pid:  # if its reader has gone, the job must now get SIGPIPE as it would have
            os.close(self.source)
            self.pid = 0

    def drain(self) -> None:
        """Wait until all is copied, however slow the reader. Not so if a daemon of the job's keeps the stream open."""
        if not self.pid:
            return
        poll = select.poll()
        poll.register(self.source, select.POLLHUP)
        if poll.poll(_STRAGGLER_MILLISECONDS):
            os.waitpid(self.pid, 0)


def relays_for(task: str) -> "list[Relay]":
    """One for standard output and one for standard error, or one for both if they go to the same place."""
    places: "dict[tuple[int, int], list[int]]" = {}
    for stream in (1, 2):
        try:
            found = os.fstat(stream)
        except OSError:
            continue
        if stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode):
            places.setdefault((found.st_dev, found.st_ino), []).append(stream)
    return [Relay(streams, f"{task}/stream{streams[-1]}") for streams in places.values()]
