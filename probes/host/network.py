"""What the job's own rendezvous settings would meet on this node. Nothing here listens or connects."""

import contextlib
import ctypes
import errno
import fcntl
import os
import resource
import socket
import struct
import time
from typing import Any, Dict, List, Optional

from ..runtime.steps import attempt
from .fabric import nccl_files, ports

LOOKUP_LIMIT = 20.0
TORCH_DEFAULT_PORT = "29500"
SIOCGIFFLAGS, IFF_UP, IFF_RUNNING = 0x8913, 0x1, 0x40
FAMILIES = {int(socket.AF_INET): "AF_INET", int(socket.AF_INET6): "AF_INET6"}
NCCL_SETTINGS = ["NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_IB_HCA", "NCCL_IB_DISABLE", "NCCL_NET"]
VARIABLES = [*NCCL_SETTINGS, "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "MASTER_ADDR", "MASTER_PORT"]


class InterfaceAddress(ctypes.Structure):
    """The start of struct ifaddrs. A socket address starts with its family."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("family", ctypes.POINTER(ctypes.c_ushort)),
    )


def adapters() -> List[Dict[str, Any]]:
    """NCCL, Gloo and TensorPipe all choose from this list, which has aliases such as ib0:1 too."""
    libc, first = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        raise OSError(ctypes.get_errno(), "getifaddrs failed")
    found: Dict[str, Dict[str, Any]] = {}
    position = first.value
    while position:
        entry = InterfaceAddress.from_address(position)
        family = FAMILIES.get(entry.family[0]) if entry.family else None
        if family:
            name = os.fsdecode(entry.name)
            one = found.setdefault(name, {"name": name, "running": bool(entry.flags & IFF_RUNNING), "families": []})
            one["families"] = sorted({*one["families"], family})
        position = entry.next
    libc.freeifaddrs(first)
    return list(found.values())


def interfaces() -> List[Dict[str, Any]]:
    with_address = {adapter["name"] for adapter in adapters()}
    names = [name for _, name in socket.if_nameindex()]
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for name in names + sorted(with_address.difference(names)):
            try:
                answer = fcntl.ioctl(handle, SIOCGIFFLAGS, struct.pack("40s", os.fsencode(name)))
            except OSError:  # it has gone since, as a container's does
                continue
            (flags,) = struct.unpack_from("H", answer, 16)
            found.append({"name": name, "up": bool(flags & IFF_UP), "has_address": name in with_address})
    return found


def resolve(host: str) -> List[str]:
    return sorted({str(entry[4][0]) for entry in socket.getaddrinfo(host.strip("[]"), None)})


def bind_error(address: str, port: int) -> Optional[int]:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as handle:
            # With this option, and without listen(), the test cannot get in the way of the job's own bind.
            handle.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            handle.bind((address, port))
    except OSError as error:
        return error.errno
    return None


def is_port(text: str) -> bool:
    return text.strip().isdecimal() and len(text) < 9 and int(text) < 65536


def port_state(port: str) -> str:
    # torch's store binds every address, so a listener on any of them is in its way.
    errors = {bind_error(address, int(port)) for address in ("0.0.0.0", "::")}
    return "taken" if errno.EADDRINUSE in errors else "forbidden" if errno.EACCES in errors else "free"


def resolve_patiently(host: str, seconds: float) -> List[str]:
    """A node that starts with the job can get its name a moment later, and torch would wait for it."""
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        with contextlib.suppress(socket.gaierror):
            return resolve(host)
        time.sleep(0.5)
    return resolve(host)


def rendezvous(host: str, port: str, patience: float) -> Dict[str, Any]:
    addresses = resolve_patiently(host, patience)
    local = [address for address in addresses if bind_error(address, 0) is None]
    return {"addresses": addresses, "local": bool(local), "port_in_use": is_port(port) and port_state(port) == "taken"}


def observe(patience: float = 0.0) -> None:
    attempt("open_files", lambda: resource.getrlimit(resource.RLIMIT_NOFILE))
    attempt("interfaces", interfaces)
    if os.environ.get("MASTER_ADDR"):
        master, port = os.environ["MASTER_ADDR"], os.environ.get("MASTER_PORT", "")
        attempt("master", lambda: rendezvous(master, port, patience), LOOKUP_LIMIT + patience)


def own_name() -> None:
    attempt("addresses", lambda: resolve(socket.gethostname()), LOOKUP_LIMIT / 4)


def transports(try_ports: bool = True) -> None:
    wanted = (os.environ.get("MASTER_PORT", ""), TORCH_DEFAULT_PORT)
    attempt("host_name", socket.gethostname)
    attempt("variables", lambda: {name: os.environ[name] for name in VARIABLES if name in os.environ})
    attempt("adapters", adapters)
    if try_ports:
        attempt("tcp_ports", lambda: {port: port_state(port) for port in wanted if is_port(port)})
    attempt("ports", ports, LOOKUP_LIMIT)  # a port's state is a question to its firmware
    attempt("nccl_files", lambda: nccl_files(NCCL_SETTINGS), LOOKUP_LIMIT)
