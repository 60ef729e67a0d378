"""InfiniBand, RoCE, EFA and Slingshot ports, and NCCL's settings, from files alone."""

import os
import pwd
from typing import Any, Dict, Iterator, List, Optional

from ..runtime.files import names_in, read

VERBS, SLINGSHOT = "/sys/class/infiniband", "/sys/class/cxi"


def verbs_kind(device: str, port: str) -> str:
    if "DRIVER=efa" in read(f"{device}/device/uevent").split():
        return "EFA"
    if "RNIC" in read(f"{device}/node_type"):
        return "iWARP"
    return {"InfiniBand": "InfiniBand", "Ethernet": "RoCE"}.get(read(f"{port}/link_layer").strip(), "")


def card_of(device: str) -> Optional[str]:
    """The PCI address without its function, since each port of a card is a function of its own."""
    address = os.path.basename(os.path.realpath(f"{device}/device"))
    return address.rpartition(".")[0] if ":" in address else None


def verbs_ports() -> Iterator[Dict[str, Any]]:
    for name in names_in(VERBS):
        device = f"{VERBS}/{name}"
        files = names_in(f"{device}/device/infiniband_verbs")
        accessible = any(os.access(f"/dev/infiniband/{file}", os.R_OK | os.W_OK) for file in files)
        for number in filter(str.isdecimal, names_in(f"{device}/ports")):
            port = f"{device}/ports/{number}"
            kind = verbs_kind(device, port)
            state, physical = (read(f"{port}/{file}").partition(":")[2].strip() for file in ("state", "phys_state"))
            if kind and state:
                yield {
                    "kind": kind,
                    "device": name,
                    "number": int(number),
                    "state": f"{state} ({physical})" if physical else state,
                    "up": state == "ACTIVE",
                    "rate": read(f"{port}/rate").strip() or None,
                    "accessible": accessible,
                    "model": read(f"{device}/hca_type").strip() or read(f"{device}/device/device").strip() or None,
                    "card": card_of(device),
                    "was_up": read(f"{port}/counters/link_downed").strip() not in ("", "0"),
                }


def slingshot_ports() -> Iterator[Dict[str, Any]]:
    """Each adapter is an Ethernet interface too, which shows the state of its link."""
    for name in names_in(SLINGSHOT):
        folder = f"{SLINGSHOT}/{name}/device/net"
        for interface in names_in(folder)[:1]:
            state = read(f"{folder}/{interface}/operstate").strip()
            yield {
                "kind": "Slingshot",
                "device": name,
                "number": 1,
                "state": f"{state} ({interface})",
                "up": state in ("up", "unknown"),
                "accessible": os.access(f"/dev/{name}", os.R_OK | os.W_OK),
            }


def ports() -> List[Dict[str, Any]]:
    return [*verbs_ports(), *slingshot_ports()]


def nccl_files(names: List[str]) -> Dict[str, Dict[str, str]]:
    """NCCL reads the user's file, from the account's home whatever HOME says, and then the site's."""
    try:
        own = os.environ.get("NCCL_CONF_FILE") or pwd.getpwuid(os.getuid()).pw_dir + "/.nccl.conf"
    except KeyError:  # a container without this account
        own = ""
    found: Dict[str, Dict[str, str]] = {}
    for file in (own, "/etc/nccl.conf"):
        for line in read(file).splitlines():
            name, equals, value = line.partition("=")
            if equals and name in names:
                found.setdefault(name, {"value": value, "file": file})
    return found
