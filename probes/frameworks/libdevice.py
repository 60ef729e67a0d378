"""Follows XLA's search for libdevice and ptxas without importing it, and finds usable copies elsewhere."""

import glob
import os
import re
import struct
import sys
from typing import Any, Dict, List, Optional

from ..runtime.files import names_in, search_path, unique
from ..runtime.steps import attempt
from ..runtime.tools import run_program
from .xla_order import Order, flag_value, jax_order, ptxas_places, tensorflow_order

NAME = "libdevice.10.bc"
SUBFOLDER = "nvvm/libdevice"
ROOT_VARIABLES = ("CUDA_DIR", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")
BITCODE_MAGIC = b"BC\xc0\xde"
SMALLEST_REAL_FILE = 100_000
ORDERS = {"tensorflow": tensorflow_order, "jax": jax_order}


def whole_bitcode(data: bytes) -> bool:
    """LLVM bitcode is a series of blocks that each state their length, which shows a cut at any size."""
    position = len(BITCODE_MAGIC)
    while position + 8 <= len(data) and data[position] & 3 == 1:
        position += 8 + 4 * struct.unpack_from("<I", data, position + 4)[0]
    return SMALLEST_REAL_FILE <= position <= len(data)


def file_state(path: str) -> str:
    if not os.path.isfile(path):
        return "missing"
    try:
        with open(path, "rb") as file:
            data = file.read(16 << 20)
    except OSError:
        return "unreadable"
    if not data:
        return "empty"
    return "corrupt" if not data.startswith(BITCODE_MAGIC) else "ok" if whole_bitcode(data) else "truncated"


def bitcode_in(folder: str) -> List[str]:
    names = [name for name in names_in(folder) if name.startswith("libdevice") and ".bc" in name]
    return [os.path.join(folder, name) for name in sorted(names, key=lambda name: name != NAME)]


def root_state(root: str) -> str:
    folder = os.path.join(root, SUBFOLDER)
    if not os.path.isdir(folder):
        return "no_libdevice" if os.path.isdir(root) else "no_folder"
    state = file_state(os.path.join(folder, NAME))
    return "renamed" if state == "missing" and any(file_state(path) == "ok" for path in bitcode_in(folder)) else state


def search_libdevice(order: Order) -> List[Dict[str, str]]:
    """The last place is the one that XLA settles on: the first with the folder, even an empty one."""
    tried = []
    for root, why in (order.first, *order.built_in):
        tried.append({"path": root, "why": why, "state": root_state(root)})
        if os.path.isdir(os.path.join(root, SUBFOLDER)):
            return tried
    if os.path.isdir(SUBFOLDER):
        return [*tried, {"path": ".", "why": "working directory", "state": root_state(".")}]
    return [*tried, {"path": "./" + NAME, "why": "working directory", "state": file_state(NAME)}]


def ptxas_version(path: str) -> Optional[str]:
    try:
        status, output = run_program([path, "--version"], seconds=30)
    except OSError:
        return None
    match = re.search(r"V(\d+\.\d+\.\d+)", output)
    return match.group(1) if match and not status else None


def ptxas_state(version: Optional[str], order: Order) -> str:
    if version is None:
        return "broken"
    refused = tuple(map(int, version.split(".")[:2])) < (11, 8) or version == "12.3.103"
    return "refused" if refused and order.skips_old_ptxas else "ok"


def search_ptxas(order: Order) -> List[Dict[str, Any]]:
    tried: List[Dict[str, Any]] = []
    for path, why in ptxas_places(order):
        if os.path.isfile(path):
            version = ptxas_version(path)
            tried = [place for place in tried if why != "PATH" or place["path"] != "$PATH"]
            tried.append({"path": path, "why": why, "state": ptxas_state(version, order), "version": version})
            if tried[-1]["state"] == "ok" or not order.skips_old_ptxas:
                break
        else:
            place = {"path": "$PATH" if why == "PATH" else path, "why": why, "state": "missing"}
            tried += [] if place in tried else [place]
    return tried


def variables() -> Dict[str, str]:
    values = {name: os.environ.get(name) for name in ROOT_VARIABLES}
    values["XLA_FLAGS"] = flag_value()
    return {name: value for name, value in values.items() if value}


def likely_roots() -> List[str]:
    """What the user named comes first, then the environment, the modules and the usual installations."""
    named = [os.path.expanduser(value) for value in variables().values()]
    # A variable often points inside the toolkit: at bin, nvvm/libdevice or the file itself.
    roots = [os.path.normpath(os.path.join(value, up)) for value in named for up in (".", "..", "../..", "../../..")]
    roots += [os.path.join(site, "nvidia", wheel) for site in sys.path for wheel in ("cuda_nvcc", "cu13")]
    roots += [sys.prefix, sys.base_prefix, *filter(None, map(os.environ.get, ("CONDA_PREFIX", "EBROOTCUDA")))]
    roots += [
        os.path.dirname(os.path.normpath(entry)) for entry in search_path("PATH") + search_path("LD_LIBRARY_PATH")
    ]
    for pattern in ("~/cuda*", "~/.local/cuda*", "/usr/local/cuda*", "/opt/cuda*", "/opt/nvidia/hpc_sdk/*/*/cuda/*"):
        roots += sorted(glob.glob(os.path.expanduser(pattern)), reverse=True)
    roots += ["/usr/lib/cuda", "/usr/lib/nvidia-cuda-toolkit"]
    return unique(os.path.abspath(root) for root in roots if os.path.isdir(root))


def find_copies() -> List[Dict[str, Any]]:
    copies = []
    for root in likely_roots():
        # The standard layout, conda's flat one, Debian's, and a folder that holds the file itself.
        files = (
            path for inner in (SUBFOLDER, "lib", "libdevice", "") for path in bitcode_in(os.path.join(root, inner))
        )
        libdevice = next((path for path in files if file_state(path) == "ok"), None)
        ptxas = os.path.join(root, "bin", "ptxas")
        version = ptxas_version(ptxas) if os.path.isfile(ptxas) else None
        if libdevice or version:
            copies.append({"root": root, "libdevice": libdevice, "ptxas": version and ptxas, "ptxas_version": version})
    return copies


def follow(name: str, package: Dict[str, Any]) -> Dict[str, Any]:
    order = ORDERS[name](package)
    return {
        "framework": name,
        "obeys": order.obeys,
        "needs_ptxas": order.ptxas_path != "never",
        "libdevice": search_libdevice(order),
        "ptxas": search_ptxas(order),
    }


def search(packages: Dict[str, Dict[str, Any]]) -> None:
    def resolve_variables() -> List[Dict[str, str]]:
        return [{"path": value, "why": name, "state": root_state(value)} for name, value in variables().items()]

    attempt("searches", lambda: [follow(name, package) for name, package in packages.items()])
    attempt("variables", resolve_variables)
    attempt("copies", find_copies)
