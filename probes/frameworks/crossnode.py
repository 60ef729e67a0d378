"""One node's side of the work across nodes: plain connections to its peers, then a rank of an all-reduce.

Nothing that arrives on a port is read here, and torch's rendezvous carries only bytes: no pickle crosses the network.
"""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Optional

from ..runtime.steps import step
from .allreduce import Member, configure

BACKLOG = 64
listeners: List[socket.socket] = []


def bound() -> socket.socket:
    """On every address, as torch's rendezvous is: the peers may know this node by another one than it does itself."""
    with contextlib.suppress(OSError):
        handle = socket.socket(socket.AF_INET6)
        handle.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        handle.bind(("::", 0))
        return handle
    handle = socket.socket()
    handle.bind(("", 0))
    return handle


def spare_port() -> None:
    with bound() as handle:
        step("port", lambda: handle.getsockname()[1])


def listen() -> None:
    def open_port() -> int:
        listeners.append(bound())
        listeners[-1].listen(BACKLOG)  # the kernel completes a peer's connection; none is ever accepted
        return int(listeners[-1].getsockname()[1])

    step("host", socket.gethostname)
    step("port", open_port)


def stop_listening() -> None:
    while listeners:
        listeners.pop().close()


def survey(backend: str) -> None:
    def has_backend() -> bool:
        import torch
        from torch import distributed

        if not distributed.is_available():
            return False
        has_gpus = bool(torch.version.cuda or getattr(torch.version, "hip", None))
        return backend == "gloo" or (has_gpus and bool(distributed.is_nccl_available()))

    step("backend", has_backend)


def reach(peers: Dict[str, List[Any]], seconds: float) -> None:
    def connect(peer: str) -> Optional[str]:
        try:
            socket.create_connection((peers[peer][0], peers[peer][1]), seconds).close()
        except OSError as error:
            return error.strerror or str(error)
        return None

    with ThreadPoolExecutor(len(peers)) as threads:
        step("errors", lambda: dict(zip(peers, threads.map(connect, peers))), 2 * seconds)


class OneOfMany(Member):
    def meet(self, point: str) -> None:
        """By a counter: for each of a thousand ranks to ask after every other would take minutes."""
        if self.store.add(point, 1) == self.world_size:
            self.store.set(point + "/all", "here")
        self.store.get(point + "/all")


def take_part(
    backend: str, rank: int, world_size: int, host: str, port: int, device: Optional[int], size: int, folder: str
) -> None:
    configure(rank, folder, False, {})
    member = OneOfMany(rank, world_size)
    step("device", lambda: member.prepare(device, size))
    step("join", lambda: member.join(f"tcp://{host}:{port}"))
    step("reduce", lambda: member.reduce(backend))
    step("speed", member.measure)
    with contextlib.suppress(Exception):  # a rank that left early would take its connections from the others
        member.meet("done")
