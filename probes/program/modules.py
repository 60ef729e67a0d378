"""Finds modules as the program will, without importing them, and tells the user's own from the installed ones."""

import ast
import contextlib
import functools
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, List, Optional, Set

from ..runtime.files import names_in

_INSTALLED = re.compile(r"/(site|dist)-packages/|\.(egg|zip)/")
_FRAMEWORKS = ("torch", "tensorflow", "jax", "jaxlib")  # installed, even if from a source tree
_BINDS_AT_RUN_TIME = re.compile(rb"import \*|__getattr__|\b(globals|locals|vars|exec|setattr)\(|sys\.modules|__dict__")


def loaded_at_start() -> Set[str]:
    return set(getattr(sys.modules["__main__"], "loaded_at_start", ())) | set(sys.builtin_module_names)


def find_top(name: str, path: List[str]) -> Optional[ModuleSpec]:
    """A top-level module on this path, or where another finder has it, such as that of an editable install."""
    finder: Any
    for finder in sys.meta_path:
        with contextlib.suppress(Exception):
            if not getattr(finder, "is_gpuchecks", False):
                spec = finder.find_spec(name, path if finder is PathFinder else None)
                if spec:
                    return spec  # type: ignore[no-any-return]
    return None


def folders_of(spec: ModuleSpec) -> List[str]:
    """A package's folders. Those of a namespace package are taken as found, since it would look for them again."""
    locations: Any = spec.submodule_search_locations
    return list(getattr(locations, "_path", locations) or [])


def find_below(name: str, package: ModuleSpec) -> Optional[ModuleSpec]:
    """The submodule whose last name this is."""
    return PathFinder.find_spec(name, folders_of(package)) if folders_of(package) else None


def file_of(spec: ModuleSpec) -> Optional[str]:
    return spec.origin if spec.origin and os.sep in spec.origin else None


@functools.lru_cache(maxsize=None)
def _holds_installed_packages(folder: str) -> bool:
    return any(name.endswith(".dist-info") for name in names_in(folder))


def is_own(spec: ModuleSpec, own_folders: List[str]) -> bool:
    """Whether a top-level module is the user's code, which is never run. `own_folders` are the program's own."""
    file = file_of(spec)
    places = folders_of(spec) or ([file] if file else [])
    if not places or spec.name in loaded_at_start():
        return False
    for place in places:
        root = os.path.dirname(place)
        if _INSTALLED.search(place) or root.startswith(os.path.dirname(os.__file__)) or root.endswith("/lib-dynload"):
            return False
        if root not in own_folders and (spec.name in _FRAMEWORKS or _holds_installed_packages(root)):
            return False
    return True


def is_mere_folder(spec: ModuleSpec) -> bool:
    """Whether this is a folder of data or logs, such as wandb/, which Python takes for an empty package."""
    if file_of(spec):
        return False
    entries = (os.path.join(folder, name) for folder in folders_of(spec) for name in names_in(folder)[:200])
    below = (name for entry in entries for name in (entry, *names_in(entry)[:200]))
    return not any(name.endswith((".py", ".so", ".pyx")) for name in below)


def source_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


@functools.lru_cache(maxsize=None)
def _bound_names(path: str) -> Optional[Set[str]]:
    try:
        source = source_of(path)
        tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError):
        return None
    if _BINDS_AT_RUN_TIME.search(source):
        return None
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(getattr(node, "name", None), str):
            names.add(getattr(node, "name", ""))
    return names


def may_have(spec: ModuleSpec, name: str) -> bool:
    """Whether one of the user's modules may have this attribute. False only where it certainly has not."""
    file = file_of(spec)
    if name.startswith("__") or find_below(name, spec):
        return True
    if file is None:
        return False
    names = _bound_names(file) if file.endswith(".py") else None
    return names is None or name in names


def relative(path: str) -> str:
    """The path as the user would type it in the working directory."""
    shorter = os.path.relpath(path)
    return path if shorter.startswith("../..") else shorter
