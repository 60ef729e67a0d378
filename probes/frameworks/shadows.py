"""Finds what may have taken the place of a framework's own libraries or packages. Only a retry proves it."""

import os
import re
import sys
from typing import Any, Dict, List, Optional, Set

from ..runtime.files import names_in, search_path
from ..runtime.steps import step
from .mapped import module_that_adds, preloads, user_site

VARIABLES = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")
SONAME = re.compile(r"lib[^.]+\.so(\.\d+){0,2}$")
CUDA_LIBRARY = re.compile(r"lib(cu(?!da\.)|nccl|nvJitLink|nvrtc)")
COMPILER_RUNTIME = {"libstdc++.so.6", "libgomp.so.1", "libgcc_s.so.1"}  # the system always has another copy
MOST_NAMED = 4


def suspect(source: str, entry: str, holds: List[str], error: str) -> Dict[str, Any]:
    named_first = sorted(holds, key=lambda name: (name not in error, name))
    return {"source": source, "entry": entry, "holds": named_first[:MOST_NAMED], "module": module_that_adds(entry)}


def sonames_in(folder: str) -> Set[str]:
    return set(filter(SONAME.match, names_in(folder)))


def own_folders(package: str) -> List[str]:
    nvidia = [os.path.join(folder, "nvidia") for folder in sys.path]
    folders = [os.path.join(root, component, "lib") for root in nvidia for component in names_in(root)]
    conda = os.path.isdir(os.path.join(sys.base_prefix, "conda-meta"))
    return [package, os.path.join(package, "lib"), *folders] + [os.path.join(sys.base_prefix, "lib")] * conda


def on_library_path(package: str, error: str) -> List[Dict[str, Any]]:
    """Only the same soname can shadow, so a folder with no rival anywhere is left alone."""
    owners: Dict[str, Set[str]] = {}
    for folder in own_folders(package):
        real = os.path.realpath(folder)
        for name in sonames_in(folder):
            owners.setdefault(name, set()).add(real)
    found, later = [], set(COMPILER_RUNTIME)
    for entry in reversed(search_path("LD_LIBRARY_PATH")):
        names, real = sonames_in(entry), os.path.realpath(entry)
        named = os.path.join(entry, "lib") in error
        hides = [
            name for name in names if name in later or owners.get(name, set()) - {real} or (named and name in error)
        ]
        if hides:
            found.append(suspect("LD_LIBRARY_PATH", entry, hides, error))
        later.update(filter(CUDA_LIBRARY.match, names))
    return found[::-1]


def importable_in(folder: str) -> Set[str]:
    names = (re.sub(r"\.py$", "", name) for name in names_in(folder))
    return {name for name in names if name.isidentifier() and name not in ("__pycache__", "bin")}


def on_python_path(error: str) -> List[Dict[str, Any]]:
    added = {os.path.abspath(entry): ("PYTHONPATH", entry) for entry in search_path("PYTHONPATH")}
    user = user_site()
    if user:
        added.setdefault(user, ("user site", user))
    found: List[Dict[str, Any]] = []
    later: Set[str] = set()
    for folder in reversed(sys.path):
        names = importable_in(folder)
        if folder in added:
            hides = names & later
            # A package that is only there can still be imported by the framework, and break it.
            if hides or folder + "/" in error or (folder == user and names):
                found.append(suspect(*added[folder], list(hides), error))
        if folder.endswith("-packages"):
            later |= names
    return found[::-1]


def newer_libstdcxx(error: str) -> Optional[str]:
    """conda's packages need conda's copy, and a wheel that is imported first may load the system's."""
    own = os.path.join(sys.base_prefix, "lib", "libstdc++.so.6")
    return own if re.search(r"GLIBCXX_|CXXABI_", error) and os.path.exists(own) and own not in error else None


def suspects(package: str, error: str) -> List[Dict[str, Any]]:
    found = [suspect("LD_PRELOAD", entry, [], error) for entry in preloads()]
    found += on_library_path(package, error) + on_python_path(error)
    newer = newer_libstdcxx(error)
    found += [{"source": "old libstdc++", "entry": newer, "holds": ["libstdc++.so.6"]}] if newer else []
    return sorted(found, key=lambda one: (one["entry"] not in error, not any(name in error for name in one["holds"])))


def find(package: str, error: str) -> None:
    """`package` is the framework's folder."""
    step("variables", lambda: {name: os.environ[name] for name in VARIABLES if name in os.environ})
    step("found", lambda: suspects(package, error))
