"""Compares installed files with what pip, uv or conda recorded when it installed them."""

import base64
import csv
import hashlib
import json
import os
import re
import sys
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

from ..runtime.files import names_in, read
from .inventory import CONDA_RECORD, distributions, is_wheel

CODE = re.compile(r"\.(py|so(\.\d+)*)$")
ALWAYS_EXAMINED = re.compile(r"/(jaxlib|jax_plugins|numpy)/|/lib(torch|c10|tensorflow)[^/]*$")
CREDENTIALS = re.compile(r"(?<=//)[^/@]*@|/t/[\w-]{20,}(?=/)")  # a password or a channel's token
MOST_FILES = 3

Owner = Tuple[str, str, Optional[str]]  # name, version, and the address of a conda package


class Recorded(NamedTuple):
    owner: Owner
    path: str
    size: Optional[int]
    sha256: Optional[bytes]


def _wheel_files() -> Iterator[Recorded]:
    for name, (version, record) in distributions(sys.path).items():
        if not is_wheel(record):
            continue
        for row in csv.reader(read(os.path.join(record, "RECORD")).splitlines()):
            if len(row) == 3 and row[2].isdigit():
                kind, _, digest = row[1].partition("=")
                sha256 = base64.urlsafe_b64decode(digest + "==") if kind == "sha256" and len(digest) == 43 else None
                yield Recorded(
                    (name, version, None), os.path.join(os.path.dirname(record), row[0]), int(row[2]), sha256
                )


def _is_installed_unchanged(entry: Dict[str, Any]) -> bool:
    """conda writes the environment's path into some files as it installs them."""
    same_contents = "sha256" in entry and entry.get("sha256_in_prefix", entry["sha256"]) == entry["sha256"]
    return entry.get("path_type") == "hardlink" and "prefix_placeholder" not in entry and same_contents


def _conda_files(of_wheels: Set[str]) -> Iterator[Recorded]:
    folder = os.path.join(sys.prefix, "conda-meta")
    for match in filter(None, map(CONDA_RECORD.match, names_in(folder))):
        record = json.loads(read(os.path.join(folder, match.group())) or "{}")
        entries = record.get("paths_data", {}).get("paths", [])
        files = {os.path.join(sys.prefix, entry["_path"]): entry for entry in entries}
        metadata = [path for path in files if path.endswith(("-info/METADATA", "-info/PKG-INFO"))]
        if any(path in of_wheels or not os.path.exists(path) for path in metadata):
            continue  # pip has replaced or removed this package
        owner = match.group(1), match.group(2), CREDENTIALS.sub("", record.get("url", ""))
        for path, entry in files.items():
            if _is_installed_unchanged(entry):
                yield Recorded(owner, path, entry.get("size_in_bytes"), bytes.fromhex(entry["sha256"]))
            else:
                yield Recorded(owner, path, None, None)


def _is_named(path: str, words: Set[str]) -> bool:
    """By its path, as a library, as a module, or as a SyntaxError does."""
    name = os.path.basename(path)
    if path in words or (name in words and name != "__init__.py"):
        return True
    module = re.sub(r"(/__init__)?\.[^/]*$", "", path.rpartition("-packages/")[2])
    return "/" in module and module.replace("/", ".") in words


def _sha256(path: str) -> bytes:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.digest()


def _fault(file: Recorded, compare_contents: bool) -> Optional[str]:
    """A file that has grown is left alone: packagers patch libraries."""
    if not os.path.exists(file.path):
        return "is missing"
    size = os.path.getsize(file.path)
    if file.size is not None and size < file.size:
        return f"has {size} of its {file.size} bytes"
    if compare_contents and size == file.size and file.sha256 and _sha256(file.path) != file.sha256:
        return "has changed since it was installed"
    return None


def damaged_packages(folder: str, error: str) -> List[Dict[str, Any]]:
    """Looks at the framework in `folder` and at any file that the error names. Only those named are read in full."""
    files = list(_wheel_files())
    files += _conda_files({file.path for file in files})
    words = {word.rstrip(".") for word in re.findall(r"[\w./+-]+", error)}
    by_path: Dict[str, List[Recorded]] = {}
    for file in files:
        if CODE.search(file.path):
            by_path.setdefault(file.path, []).append(file)

    found: Dict[Owner, Dict[str, Any]] = {}
    for path, records in by_path.items():
        named = _is_named(path, words)
        if not (named or path.startswith(folder + "/") or ALWAYS_EXAMINED.search(path)):
            continue
        faults = [_fault(record, named) for record in records]
        if all(faults):  # where packages share a file, it need only be one of theirs
            name, version, url = owner = records[0].owner
            package = found.setdefault(owner, {"name": name, "version": version, "conda_url": url, "files": {}})
            package["named"] = package.get("named", False) or named
            if named or len(package["files"]) < MOST_FILES:
                package["files"][path] = faults[0]
    return list(found.values())
