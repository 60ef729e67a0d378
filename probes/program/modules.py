"""Finds modules as the program will, without importing them, and tells the user's own from the installed ones."""

import ast
import contextlib
import functools
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Dict, List, Optional, Set

from ..runtime.files import names_in

_INSTALLED = re.compile(r"/(site|dist)-packages/|\.(egg|zip)/")
_MOST_ENTRIES = 300
FRAMEWORKS = ("torch", "tensorflow", "jax", "jaxlib")  # installed, even if from a source tree
_BINDS_AT_RUN_TIME = re.compile(rb"import *\*|__getattr__|\b(globals|locals|vars|exec|setattr)\(|sys\.modules|__dict__")


def loaded_at_start() -> Set[str]:
    return set(getattr(sys.modules["__main__"], "modules_at_start", ())) | set(sys.builtin_module_names)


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


def place_of(spec: ModuleSpec) -> str:
    """A package's folder, or a module's file."""
    return (folders_of(spec) or [spec.origin or ""])[0]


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
        if root in own_folders and os.path.isfile(root):  # an archive of the user's
            return True
        if _INSTALLED.search(place) or root.startswith(os.path.dirname(os.__file__)) or root.endswith("/lib-dynload"):
            return False
        if root not in own_folders and (spec.name in FRAMEWORKS or _holds_installed_packages(root)):
            return False
    return True


def installed_namesake(spec: ModuleSpec) -> Optional[str]:
    """The file of the installed module that one of the user's top-level ones hides."""
    other = find_top(spec.name, [folder for folder in sys.path if folder != os.path.dirname(place_of(spec))])
    return file_of(other) if other and not is_own(other, []) else None


@functools.lru_cache(maxsize=None)
def _holds_code(folder: str) -> bool:
    pending = [folder]
    for current in pending:
        names = names_in(current)[:_MOST_ENTRIES]
        if any(name.endswith((".py", ".so", ".pyx")) for name in names):
            return True
        inner = (os.path.join(current, name) for name in names if name.isidentifier())
        pending += filter(os.path.isdir, inner) if len(pending) < _MOST_ENTRIES else []
    return False


def is_mere_folder(spec: ModuleSpec) -> bool:
    """Whether this is a folder of data or logs, such as wandb/, which Python takes for an empty package."""
    return not file_of(spec) and not any(map(_holds_code, folders_of(spec)))


def source_of(path: str, most: int = -1) -> bytes:
    with open(path, "rb") as file:
        return file.read(most)


@functools.lru_cache(maxsize=None)
def _bound_names(path: str) -> Optional[Dict[str, int]]:
    """Each name that the file binds anywhere, and the line of the first top-level statement that may do so."""
    try:
        source = source_of(path)
        tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError):
        return None
    if _BINDS_AT_RUN_TIME.search(source):
        return None
    lines: Dict[str, int] = {}
    for line, node in ((statement.lineno, node) for statement in tree.body for node in ast.walk(statement)):
        if isinstance(node, ast.alias):
            lines.setdefault(node.asname or node.name.partition(".")[0], line)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            lines.setdefault(node.id, line)
        elif isinstance(getattr(node, "name", None), str):
            lines.setdefault(getattr(node, "name", ""), line)
    return lines


def first_line_of(spec: ModuleSpec, name: str) -> Optional[int]:
    """From which line on one of the user's modules may have this attribute. None where it certainly never has."""
    file = file_of(spec)
    if name.startswith("__") or find_below(name, spec):
        return 0
    if file is None:
        return None
    lines = _bound_names(file) if file.endswith(".py") else None
    return 0 if lines is None else lines.get(name)


def relative(path: str) -> str:
    """The path as the user would type it in the working directory."""
    shorter = os.path.relpath(path)
    return path if shorter.startswith("../..") else shorter
