"""The node's fast fabrics, and what else the job's transports would meet."""

import re
from typing import Literal

from msgspec import Struct

from gpucheck.facts.step import NOT_RUN, Step, Task

HOST_NAME = re.compile(r"[A-Za-z0-9_.-]+")
FabricKind = Literal["InfiniBand", "RoCE", "iWARP", "EFA", "Slingshot"]


class Port(Struct, omit_defaults=True):
    kind: FabricKind
    device: str
    number: int
    state: str  # as the kernel words it
    up: bool
    rate: str | None = None
    accessible: bool = True  # false when its file in /dev is missing or forbidden, as in many containers
    model: str | None = None
    card: str | None = None  # the same for all the ports of one card
    was_up: bool = False  # its link has gone down since the node started


class Adapter(Struct):
    """An interface with an address, as getifaddrs shows it to NCCL."""

    name: str
    running: bool  # up, and with a carrier
    families: list[Literal["AF_INET", "AF_INET6"]]


class Setting(Struct):
    value: str
    file: str


class Fabric(Task):
    host_name: Step[str] = NOT_RUN
    variables: Step[dict[str, str]] = NOT_RUN  # as the job's Python sees them, which --via can change
    adapters: Step[list[Adapter]] = NOT_RUN
    tcp_ports: Step[dict[str, Literal["free", "taken", "forbidden"]]] = NOT_RUN
    ports: Step[list[Port]] = NOT_RUN
    nccl_files: Step[dict[str, Setting]] = NOT_RUN  # from nccl.conf, which variables override

    @property
    def active(self) -> list[str]:
        """The kinds of fast fabric that have a port up, such as ["InfiniBand"]."""
        return list(dict.fromkeys(port.kind for port in self.ports.value or [] if port.up))
