"""Finds the uv or pixi project that this environment belongs to."""

import json
import os
import re
import sys
from typing import Any, Dict, List, Optional

from ..runtime.files import read

# The packages that a fix may have to replace, remove or hold.
FIXABLE = re.compile(
    r"((py)?torch[\w-]*|cpuonly|tensorflow(-[cg]pu)?|tf-nightly|jax[\w-]*|numpy|protobuf|mkl"
    r"|flash-attn|xformers|bitsandbytes)$"
)
TABLE_HEADER = re.compile(r"\s*\[+([^\[\]=]+)\]+\s*$")
NAME_AS_KEY = re.compile(r"""\s*["']?([\w-]+)["']?\s*[=.]""")
NAME_IN_LIST = re.compile(r"""(?:^|[\[,])\s*["']([\w-]+)""")


def _declared(manifest: str) -> Dict[str, List[str]]:
    """The tables that name each package. Python 3.6 has no TOML parser, so lines are read."""
    found: Dict[str, List[str]] = {}
    table = ""
    for line in read(manifest).splitlines():
        line = line.partition("#")[0]
        header, key = TABLE_HEADER.match(line), NAME_AS_KEY.match(line)
        if header:
            table = header.group(1).replace('"', "").strip()
            names = [table.rpartition(".")[2]] if "dependencies." in table else []
        elif table.endswith("dependencies") and not table.startswith("project"):
            names = [key.group(1)] if key else []
        elif table == "project" and not (key and key.group(1) == "keywords"):
            names = NAME_IN_LIST.findall(line)
        else:
            names = []
        for name in filter(FIXABLE.match, map(str.lower, names)):
            found.setdefault(name, []).append(table)
    return found


def _uv_project_folder() -> Optional[str]:
    """The folder whose `uv run` uses this environment: its .venv, unless UV_PROJECT_ENVIRONMENT names another."""
    moved = os.environ.get("UV_PROJECT_ENVIRONMENT")
    folders = [os.path.dirname(sys.prefix)]
    if moved:
        folders.append(os.path.abspath(os.environ.get("UV_PROJECT", ".")))
        while folders[-1] != "/":
            folders.append(os.path.dirname(folders[-1]))
    for folder in folders:
        uses_this = os.path.realpath(os.path.join(folder, moved or ".venv")) == os.path.realpath(sys.prefix)
        if uses_this and os.path.exists(os.path.join(folder, "uv.lock")):
            return folder
    return None


def uv_project() -> Optional[Dict[str, Any]]:
    folder = _uv_project_folder()
    if folder is None:
        return None
    manifest = os.path.join(folder, "pyproject.toml")
    return {"manifest": manifest, "declared": _declared(manifest)}


def pixi_project() -> Optional[Dict[str, Any]]:
    record = json.loads(read(os.path.join(sys.prefix, "conda-meta/pixi")) or "{}")
    manifest = record.get("manifest_path", "")
    if not os.path.isfile(manifest):
        return None
    return {"manifest": manifest, "environment": record["environment_name"], "declared": _declared(manifest)}
