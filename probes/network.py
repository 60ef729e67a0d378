"""What the job's own rendezvous settings would meet on this node. Nothing here listens or connects."""

import errno
import fcntl
import os
import resource
import socket
import struct
from typing import Any, Dict, List, Optional

from .files import read
from .steps import attempt

LOOKUP_LIMIT = 20.0
SIOCGIFFLAGS, SIOCGIFADDR, IFF_UP = 0x8913, 0x8915, 1


def interfaces() -> List[Dict[str, Any]]:
    with_ipv6 = {line.split()[-1] for line in read("/proc/net/if_inet6").splitlines()}
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            request = struct.pack("40s", os.fsencode(name))
            (flags,) = struct.unpack_from("H", fcntl.ioctl(handle, SIOCGIFFLAGS, request), 16)
            try:
                has_address = bool(fcntl.ioctl(handle, SIOCGIFADDR, request))
            except OSError:
                has_address = name in with_ipv6
            found.append({"name": name, "up": bool(flags & IFF_UP), "has_address": has_address})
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


def rendezvous(host: str, port: str) -> Dict[str, Any]:
    addresses = resolve(host)
    local = [address for address in addresses if bind_error(address, 0) is None]
    valid = port.strip().isdecimal() and int(port) < 65536
    # torch's store binds every address, so a listener on any of them is in its way.
    in_use = valid and any(bind_error(address, int(port)) == errno.EADDRINUSE for address in ("0.0.0.0", "::"))
    return {"addresses": addresses, "local": bool(local), "port_in_use": in_use}


def observe() -> None:
    attempt("open_files", lambda: resource.getrlimit(resource.RLIMIT_NOFILE))
    attempt("interfaces", interfaces)
    if os.environ.get("MASTER_ADDR"):
        master, port = os.environ["MASTER_ADDR"], os.environ.get("MASTER_PORT", "")
        attempt("master", lambda: rendezvous(master, port), LOOKUP_LIMIT)


def own_name() -> None:
    attempt("addresses", lambda: resolve(socket.gethostname()), LOOKUP_LIMIT / 4)
