"""Where each release of TensorFlow and JAX looks for libdevice and ptxas, in order."""

import os
import re
import sys
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from ..runtime.files import search_path

FLAG = re.compile(r"""--xla_gpu_cuda_data_dir=(?:"([^"]*)"|'([^']*)'|(\S*))""")
Place = Tuple[str, str]  # path, and why it is tried


class Order(NamedTuple):
    first: Place  # XLA's xla_gpu_cuda_data_dir
    built_in: List[Place]
    obeys: List[str]  # the variables that it reads, strongest first
    ptxas_path: str  # where PATH comes for ptxas: "first", "second" or "never"
    skips_old_ptxas: bool


def release(package: Dict[str, Any]) -> Tuple[int, ...]:
    """A package of unknown version is taken for a current one."""
    return tuple(map(int, re.findall(r"\d+", package.get("version") or "99")[:3]))


def flag_value() -> Optional[str]:
    settings = FLAG.findall(os.environ.get("XLA_FLAGS", ""))
    return "".join(settings[-1]) if settings else None


def from_flag() -> Place:
    value = flag_value()
    return ("./cuda_sdk_lib", "XLA's default") if value is None else (value, "XLA_FLAGS")


def built_in_roots(package: Dict[str, Any], folder: str, like: Tuple[int, ...]) -> List[Place]:
    """The list of the XLA in TensorFlow release `like`, whose libraries are in `folder`."""
    cuda = package.get("cuda") or ""
    compiled_in = package.get("toolkit_path")
    if compiled_in is None:
        versioned = "." in cuda and like < (2, 17) and like[:2] != (1, 15)
        compiled_in = "/usr/local/cuda-" + cuda if versioned else "/usr/local/cuda" if like < (2, 5) else ""
    wheel = "nvidia/cu13" if cuda.startswith("13") else "nvidia/cuda_nvcc"

    def beside(path: str) -> str:
        return os.path.normpath(os.path.join(folder, path))

    since = [
        ((0,), compiled_in, "built in"),
        ((2, 21), os.environ.get("CUDA_HOME", ""), "CUDA_HOME"),
        ((2, 5), "/usr/local/cuda", "built in"),
        ((2, 19), "/opt/cuda", "built in"),
        ((2, 14), beside("../" + wheel), "NVIDIA's wheel"),
        ((2, 14), beside("../../" + wheel), "NVIDIA's wheel"),
        ((2, 18), beside("cuda"), "inside the package"),
        ((2, 19), beside("../../../.."), "environment prefix"),
        ((2, 19), beside("../../../../.."), "environment prefix"),
    ]
    return [(path, why) for first_release, path, why in since if path and like >= first_release]


def order_like(like: Tuple[int, ...], first: Place, built_in: List[Place], obeys: List[str]) -> Order:
    ptxas_path = "never" if like < (2, 5) else "first" if like < (2, 16) else "second"
    return Order(first, built_in, obeys + ["CUDA_HOME"] * (like >= (2, 21)), ptxas_path, like >= (2, 18))


def tensorflow_order(package: Dict[str, Any]) -> Order:
    like = release(package)
    return order_like(like, from_flag(), built_in_roots(package, package["folder"], like), ["XLA_FLAGS"])


def jax_wheel(version: Tuple[int, ...]) -> Optional[str]:
    for name in ["cu13"] * (version >= (0, 7)) + ["cuda_nvcc"]:
        folders = [
            folder for folder in (os.path.join(site, "nvidia", name) for site in sys.path) if os.path.isdir(folder)
        ]
        if folders:
            return folders[0]
    return None


def jax_order(package: Dict[str, Any]) -> Order:
    """JAX sets XLA's first root itself where it can, which overrides XLA_FLAGS."""
    version, folder = release(package), package["xla_folder"]
    like = next(
        tf
        for jax, tf in (((0, 10), (2, 21)), ((0, 5), (2, 19)), ((0, 4, 31), (2, 18)), ((0,), (2, 16)))
        if version >= jax
    )
    reads_root = version >= (0, 4, 35)
    bundled = os.path.join(os.path.dirname(package["folder"]), "jaxlib", "cuda")
    own = jax_wheel(version) or (bundled if not reads_root and os.path.isdir(bundled) else None)
    obeys = ["CUDA_ROOT"] * reads_root
    if reads_root and "CUDA_ROOT" in os.environ:
        first = (os.environ["CUDA_ROOT"], "CUDA_ROOT")
    elif own:
        first = (own, "set by JAX")
    else:
        first, obeys = from_flag(), [*obeys, "XLA_FLAGS"]
    return order_like(like, first, built_in_roots(package, folder, like), obeys)


def ptxas_places(order: Order) -> List[Place]:
    def in_roots(roots: List[Place]) -> List[Place]:
        return [(os.path.join(root, "bin", "ptxas"), why) for root, why in roots]

    first, built_in = in_roots([order.first]), in_roots(order.built_in)
    on_path = [(os.path.join(folder, "ptxas"), "PATH") for folder in search_path("PATH")]
    if order.ptxas_path == "never":
        return first + built_in + in_roots([(".", "working directory")])
    return on_path + first + built_in if order.ptxas_path == "first" else first + on_path + built_in
