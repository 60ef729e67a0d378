"""Finds torch's compiled extensions, imports one and runs its operation. Also tries bfloat16."""

import ctypes
import importlib
import os
import re
import sys
from typing import Any, Dict, List, Optional

from ..environment.survey import first_match, package_folder
from ..runtime.files import names_in, read
from ..runtime.steps import attempt, step
from .compile_caches import use_scratch_caches
from .extension_ops import OPERATIONS, verify, whole_numbers


def built_for(folder: str, version: str) -> Dict[str, Optional[str]]:
    """From labels such as +cu121, +cpu, +pt20cu118 and +cu12torch2.4cxx11abiFALSE, or xformers' own record."""
    # PyPI allows no label in a release's name, but the package may still know its own.
    own = first_match(r"^__version__ = ['\"][^'\"]*\+(\w+)", read(os.path.join(folder, "version.py")))
    label, record = version.partition("+")[2] or own or "", read(os.path.join(folder, "cpp_lib.json"))
    digits, pyg = first_match(r"cu(\d{2,3})", label), re.match(r"pt(\d)(\d+)", label)
    recorded = re.search(r'"cuda": (\d\d)(\d\d)', record)
    if recorded:
        cuda: Optional[str] = f"{recorded.group(1)}.{int(recorded.group(2))}"
    elif digits:
        cuda = digits if len(digits) == 2 and digits[0] == "1" else f"{digits[:-1]}.{digits[-1]}"
    else:
        cuda = None
    named = first_match(r"torch(\d+\.\d+)", label) or first_match(r'"torch": "(\d+\.\d+)', record)
    return {
        "build": "cuda" if cuda else "rocm" if "rocm" in label else "cpu" if label.endswith("cpu") else None,
        "cuda": cuda,
        "torch": ".".join(pyg.groups()) if pyg else named,
    }


def describe_extension(name: str, folder: str, neighbours: List[str]) -> Dict[str, Any]:
    site = os.path.dirname(folder)
    pattern = re.compile(name + r"-(\d[^-]*?)(-py.*)?\.(dist|egg)-info$")
    match = next(filter(None, map(pattern.match, neighbours)), None)
    package = {"folder": folder, "writable": os.access(site, os.W_OK), "distribution": name.replace("_", "-")}
    if match:
        record = os.path.join(site, match.group())
        requirement = r"^Requires-Dist: torch ?\(?([=<>~!][^;)\n]*)\)?$"
        package["version"] = match.group(1)
        package["installer"] = read(os.path.join(record, "INSTALLER")).strip()
        package["requires_torch"] = first_match(requirement, read(os.path.join(record, "METADATA")))
    return {**package, **built_for(folder, match.group(1) if match else "")}


def installed_extensions() -> Dict[str, Dict[str, Any]]:
    folders = {name: folder for name, folder in zip(OPERATIONS, map(package_folder, OPERATIONS)) if folder}
    # FlashAttention 4 is another library, which only shares the folder.
    if "flash_attn_interface.py" not in names_in(folders.get("flash_attn", "")):
        folders.pop("flash_attn", None)
    listings = {site: names_in(site) for site in set(map(os.path.dirname, folders.values()))}
    return {name: describe_extension(name, path, listings[os.path.dirname(path)]) for name, path in folders.items()}


def find_extensions() -> None:
    import torch

    step("installed", installed_extensions)
    attempt("cxx11_abi", lambda: bool(torch._C._GLIBCXX_USE_CXX11_ABI))


def load_torchvision_library() -> None:
    """torchvision hides the loader's error, and then fails on something that follows from it, or only when used."""
    folder = package_folder("torchvision") or ""
    for file in names_in(folder):
        if re.match(r"_C(_stable)?\.(.*\.)?so$", file):
            ctypes.CDLL(os.path.join(folder, file))


def import_with_kernels(name: str) -> None:
    importlib.import_module(name)
    if name == "torchvision":
        getattr(sys.modules.get("torchvision.extension"), "_assert_has_ops", bool)()
    elif name == "flash_attn":
        importlib.import_module("flash_attn.flash_attn_interface")
    elif name == "xformers":  # it only logs this
        hidden = getattr(sys.modules.get("xformers._cpp_lib"), "_cpp_library_load_exception", None)
        if hidden:
            raise hidden


def import_extension(name: str) -> None:
    """Raises the first error of a chain, which is the one that names the file or symbol."""
    try:
        import_with_kernels(name)
    except Exception as error:
        if name == "torchvision" and not isinstance(error, ModuleNotFoundError):
            load_torchvision_library()
        first: BaseException = error
        while first.__cause__:
            first = first.__cause__
        raise first from None


def enter_gpu(index: int) -> Any:
    import torch

    def start() -> None:
        torch.cuda.set_device(index)
        verify("a copy", torch.ones(8).to(device), torch.ones(8))

    device = torch.device("cuda", index)
    torch.set_num_threads(1)
    step("device", start)
    return device


def try_extension(name: str, index: Optional[int]) -> None:
    """Without a GPU's index, it is only imported."""
    use_scratch_caches()
    step("imported", lambda: import_extension(name))
    if index is not None:
        device = enter_gpu(index)
        step("op", lambda: OPERATIONS[name](device))


def try_bf16(index: int) -> None:
    import torch

    def is_native() -> bool:
        # is_bf16_supported() also counts slow emulation.
        amd = getattr(torch.version, "hip", None)
        return hasattr(torch.Tensor, "bfloat16") and bool(amd or torch.cuda.get_device_capability(index)[0] >= 8)

    def multiply() -> None:
        # No sum exceeds 256, up to which bfloat16 holds whole numbers exactly.
        left, right = whole_numbers(96, 64), whole_numbers(64, 32)
        verify("matmul", torch.matmul(left.bfloat16().to(device), right.bfloat16().to(device)), left @ right)

    if step("native", is_native):
        device = enter_gpu(index)
        step("op", multiply)
