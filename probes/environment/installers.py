"""How this environment was made and which tools can change it, read from files without starting any of them."""

import configparser
import contextlib
import glob
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from typing import Any, Dict, List, Optional

from ..runtime.files import names_in, read, search_path
from ..runtime.steps import step
from .inventory import CONDA_RECORD, distributions, is_wheel
from .projects import FIXABLE, pixi_project, uv_project

TIME_LIMIT = 5.0  # seconds; the home folder or one on PATH may hang, and no verdict needs this answer
TOOLS = ("conda", "mamba", "micromamba", "uv", "pixi")
TOOL_VARIABLES = ("CONDA_EXE", "MAMBA_EXE", "UV", "PIXI_EXE")


def _tools() -> Dict[str, str]:
    """A batch job often lacks the shell functions and PATH of the login shell."""
    elsewhere = [os.environ.get(variable, "") for variable in TOOL_VARIABLES]
    for base in (sys.base_prefix, os.path.dirname(os.path.dirname(sys.base_prefix))):  # conda's base, or BASE/envs/NAME
        elsewhere.append(os.path.join(base, "condabin/conda"))
    found = {os.path.basename(path): path for path in reversed(elsewhere) if os.path.isfile(path)}
    found.update({name: name for name in TOOLS if shutil.which(name)})
    return {name: found[name] for name in TOOLS if name in found}


def _pip_wheel() -> Optional[str]:
    folders = [os.path.join(sysconfig.get_path("stdlib"), "ensurepip/_bundled")]
    folders += filter(None, [sysconfig.get_config_var("WHEEL_PKG_DIR")])  # where Linux distributions move it
    return next((path for folder in folders for path in glob.glob(glob.escape(folder) + "/pip-*.whl")), None)


def _pip_configuration_files() -> List[str]:
    """In the order in which pip reads them: a later one wins."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    files = [os.path.join(folder, "pip/pip.conf") for folder in search_path("XDG_CONFIG_DIRS") or ["/etc/xdg"]]
    files.append("/etc/pip.conf")
    if not os.path.exists(named):
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        files += [os.path.expanduser("~/.pip/pip.conf"), os.path.join(user, "pip/pip.conf")]
    return [*files, os.path.join(sys.prefix, "pip.conf"), named]


def _pip_sources() -> Dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    for file in _pip_configuration_files():
        with contextlib.suppress(configparser.Error):
            parser.read_string(read(file))
    settings = {}
    for section in filter(parser.has_section, ("global", "install")):
        settings.update({key.replace("_", "-"): value for key, value in parser.items(section)})
    no_index = os.environ.get("PIP_NO_INDEX") or settings.get("no-index", "")
    links = os.environ.get("PIP_FIND_LINKS") or settings.get("find-links", "")
    return {
        "no_index": no_index.lower() in ("1", "true", "yes", "on"),
        # An address may hold a password, which must not enter a report.
        "find_links": [link for link in links.split() if link.startswith(("/", "file:///"))],
    }


def _site_label(versions: List[str]) -> Optional[str]:
    """One package's +git or +local is no sign of a site's builds."""
    labels = [version.partition("+")[2] for version in versions]
    return next((label for label in labels if label.isalpha() and label != "cpu" and labels.count(label) > 1), None)


def _packages() -> Dict[str, Any]:
    records = filter(None, map(CONDA_RECORD.match, names_in(os.path.join(sys.prefix, "conda-meta"))))
    installed = distributions(sys.path).items()
    return {
        "site_label": _site_label([version for _, (version, _) in installed]),
        "wheels": {name: version for name, (version, record) in installed if FIXABLE.match(name) and is_wheel(record)},
        "conda_packages": {record.group(1): record.group(2) for record in records if FIXABLE.match(record.group(1))},
    }


def _installer() -> Dict[str, Any]:
    has_pip = importlib.util.find_spec("pip") is not None
    is_marked = os.path.exists(os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED"))
    return {
        "writable": os.access(sysconfig.get_path("purelib"), os.W_OK),
        "externally_managed": is_marked and sys.prefix == sys.base_prefix,
        "python_path": [os.path.abspath(entry) for entry in search_path("PYTHONPATH")],
        "has_pip": has_pip,
        "pip_wheel": None if has_pip else _pip_wheel(),
        "made_by_uv": bool(re.search(r"(?m)^uv *=", read(os.path.join(sys.prefix, "pyvenv.cfg")))),
        "tools": _tools(),
        "uv_project": uv_project(),
        "pixi_project": pixi_project(),
        **_pip_sources(),
        **_packages(),
    }


def describe() -> None:
    step("installer", _installer, TIME_LIMIT)
