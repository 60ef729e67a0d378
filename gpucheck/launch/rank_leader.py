"""One check for all the copies that a launcher starts on a node.

They meet on an abstract socket, which needs no shared folder and leaves no file. The first copy checks the node
while the others are idle. A copy that is bound to other GPUs tries those, and all get the joined report. Nothing is
kept afterwards, and a copy that loses the first one checks by itself.
"""

import contextlib
import glob
import hashlib
import os
import socket
import struct
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import msgspec

from gpucheck import __version__, clock
from gpucheck.launch.merge_reports import joined
from gpucheck.node.check import check_node
from gpucheck.node.collect import Progress
from gpucheck.node.request import Request
from gpucheck.report.model import Report
from gpucheck.schedulers.launchers import Copies, copies_here

T = TypeVar("T")

NODE_WIDE_GROUPS = ("cpu", "host", "network", "rpc", "jit", "libdevice")
SHAPES_THE_VIEW = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
)
WAIT_FOR_FIRST = 10.0  # for local rank 0, after which any copy may lead
WAIT_FOR_NEXT = 3.0  # a script may call gpucheck in some ranks only
WAIT_FOR_AFTERMATH = 120.0
MESSAGE_SECONDS, SHORTEST_CHECK = 1.0, 1.0
LONGEST_MESSAGE = 32 << 20
LOST = (OSError, msgspec.MsgspecError)


class Hello(msgspec.Struct):
    view: list[str]
    seconds: float  # that it has left; each process has a clock of its own


class Order(msgspec.Struct):
    """Either to try one's own GPUs within so many seconds, or to take the report."""

    seconds: float = 0.0
    report: Report | None = None


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.unread = connection, bytearray()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        self.same_user = struct.unpack("iII", credentials)[1] == os.geteuid()

    def send(self, message: msgspec.Struct) -> None:
        self.connection.settimeout(WAIT_FOR_NEXT)
        self.connection.sendall(msgspec.json.encode(message) + b"\n")

    def receive(self, kind: type[T], deadline: float) -> T:
        while b"\n" not in self.unread:
            self.connection.settimeout(clock.next_wait(deadline) + 0.01)
            try:
                data = self.connection.recv(1 << 20)
            except TimeoutError:
                if clock.now() < deadline:
                    continue
                raise
            if not data or len(self.unread) > LONGEST_MESSAGE:
                raise ConnectionError
            self.unread += data
        line, _, self.unread = self.unread.partition(b"\n")
        return msgspec.json.decode(line, type=kind)

    def close(self) -> None:
        self.connection.close()


def own_view() -> list[str]:
    """Under a device cgroup every task's mask says 0, and only the device files differ."""
    reachable = [path for path in sorted(glob.glob("/dev/nvidia[0-9]*")) if os.access(path, os.R_OK)]
    return [ascii(os.environ.get(name)) for name in SHAPES_THE_VIEW] + [*reachable]


def until(request: Request, deadline: float) -> Request:
    return replace(request, timeout=max(deadline - clock.now(), min(SHORTEST_CHECK, request.timeout)))


class Leader:
    def __init__(self, listener: socket.socket, request: Request, deadline: float) -> None:
        self.listener, self.request, self.deadline = listener, request, deadline
        self.earliest_deadline = deadline  # of all the copies
        self.followers: list[tuple[Link, Hello]] = []
        self.views = [own_view()]
        self.helpers: list[Link] = []

    def admit(self, seconds: float) -> bool:
        """False when nobody came."""
        give_up = clock.now() + seconds
        while True:
            self.listener.settimeout(clock.next_wait(give_up))
            try:
                link = Link(self.listener.accept()[0])
                break
            except OSError as error:
                if not isinstance(error, TimeoutError) or clock.now() >= give_up:
                    return False
        with contextlib.suppress(*LOST):
            if link.same_user:
                hello = link.receive(Hello, clock.now() + MESSAGE_SECONDS)
                self.followers.append((link, hello))
                self.earliest_deadline = min(self.earliest_deadline, clock.now() + hello.seconds)
                return True
        link.close()
        return seconds > 0

    def delegate(self) -> None:
        while self.admit(0):
            pass
        for link, hello in self.followers if self.request.selection.without(NODE_WIDE_GROUPS) else ():
            if hello.view not in self.views:
                self.views.append(hello.view)
                self.helpers.append(link)
                with contextlib.suppress(*LOST):
                    link.send(Order(seconds=self.deadline - clock.now()))

    def answer_of(self, link: Link) -> Report | None:
        try:
            return link.receive(Report, self.deadline + MESSAGE_SECONDS)
        except LOST:
            return None

    def check(self, copies: Copies, progress: Progress | None) -> Report:
        patience = clock.now() + min(self.request.timeout / 4, WAIT_FOR_FIRST)
        while len(self.followers) < copies.count - 1 and (left := patience - clock.now()) > 0:
            if not self.admit(min(left, WAIT_FOR_NEXT)):
                break
        self.deadline = self.earliest_deadline
        own = check_node(until(self.request, self.deadline), progress, self.delegate)
        self.delegate()
        self.listener.close()  # a later gpucheck of the same step starts afresh
        report = joined(own, [self.answer_of(link) for link in self.helpers], self.request.strict)
        for link, _ in self.followers:
            with contextlib.suppress(*LOST):
                link.send(Order(report=report))
        return report

    def close(self) -> None:
        for link, _ in self.followers:
            link.close()


def follow(link: Link, request: Request, deadline: float) -> Report | None:
    try:
        link.send(Hello(own_view(), deadline - clock.now()))
        order = link.receive(Order, deadline + 1.5 * MESSAGE_SECONDS)
        if order.report is None:
            own_part = replace(request, selection=request.selection.without(NODE_WIDE_GROUPS) or request.selection)
            link.send(check_node(until(own_part, clock.now() + order.seconds)))
            order = link.receive(Order, deadline + 1.5 * MESSAGE_SECONDS)
    except LOST:
        return None
    if order.report and order.report.verdict == "fail":
        # The first task to exit can make the launcher kill the rest, with the ticket or the requeue half done.
        with contextlib.suppress(*LOST):
            link.receive(Order, clock.now() + WAIT_FOR_AFTERMATH)
    return order.report


def meet(copies: Copies, request: Request) -> tuple[socket.socket, bool] | None:
    """The socket, and whether this copy leads. Local rank 0 should: only it will bind MASTER_PORT."""
    same_question = (__version__, os.geteuid(), copies.launch, copies.count, request.arguments(), request.launcher)
    address = "\0gpucheck-" + hashlib.sha256(ascii(same_question).encode()).hexdigest()[:32]
    patience = min(request.timeout / 4, WAIT_FOR_FIRST)
    may_lead = clock.now() + (patience if copies.rank else 0)
    while clock.now() < may_lead + WAIT_FOR_NEXT:
        try:
            handle = socket.socket(socket.AF_UNIX)
        except OSError:
            return None
        handle.settimeout(MESSAGE_SECONDS)
        if handle.connect_ex(address) == 0:
            return handle, False
        with contextlib.suppress(OSError):
            if clock.now() >= may_lead:
                handle.bind(address)
                handle.listen(socket.SOMAXCONN)
                return handle, True
        handle.close()
        time.sleep(0.02)
    return None


@contextlib.contextmanager
def shared_check(request: Request, progress: Progress | None = None) -> Iterator[tuple[Report, bool]]:
    """The report, and whether this copy is the one to act on it. After a failure the others wait until it has."""
    deadline, copies = clock.now() + request.timeout, copies_here(os.environ)
    met = meet(copies, request) if copies else None
    if copies and met and met[1]:
        with met[0], contextlib.closing(Leader(met[0], request, deadline)) as leader:
            yield leader.check(copies, progress), True
        return
    report = None
    if met:
        with contextlib.closing(Link(met[0])) as link:
            report = follow(link, request, deadline) if link.same_user else None
    yield report or check_node(until(request, deadline), progress), report is None
