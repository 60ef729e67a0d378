"""What the installed packages' own records say: NVIDIA's files, and who needs which torch."""

import csv
import os
import platform
import re
import sys
from typing import Any, Dict, Iterator, List, Tuple

from ..runtime.files import read
from ..runtime.steps import attempt
from .inventory import Installed, distributions

NAMES_TORCH = re.compile(r"torch(?![\w.-])", re.IGNORECASE)


def recorded_libraries(record: str) -> Dict[str, int]:
    """Each library's path and its size when it was installed."""
    rows = csv.reader(read(os.path.join(record, "RECORD")).splitlines())
    return {
        os.path.join(os.path.dirname(record), row[0]): int(row[2])
        for row in rows
        if len(row) == 3 and row[2].isdigit() and re.search(r"\.so(\.\d+)*$", row[0])
    }


def nvidia_wheels(installed: Installed) -> List[Dict[str, Any]]:
    """The cu11, cu12 and cu13 wheels of one library share a folder, and pip lets the last one overwrite the rest."""
    files = {name: recorded_libraries(record) for name, (_, record) in installed.items() if name.startswith("nvidia-")}
    makers: Dict[Tuple[str, int], str] = {file: name for name in files for file in files[name].items()}
    wheels = []
    for name, sizes in files.items():
        missing, overwritten = [], {}
        for path, recorded in sizes.items():
            size = os.path.getsize(path) if os.path.exists(path) else None
            if size is None:
                missing.append(os.path.basename(path))
            elif size != recorded and (path, size) in makers:  # any other size is a packager's patch
                overwritten[os.path.basename(path)] = makers[path, size]
        wheels.append({"name": name, "version": installed[name][0], "missing": missing, "overwritten": overwritten})
    return wheels


def requirements_of(record: str) -> Iterator[str]:
    egg = record.endswith(".egg-info")
    try:
        with open(
            os.path.join(record, "requires.txt" if egg else "METADATA"), encoding="utf-8", errors="replace"
        ) as file:
            for line in file:
                if line == "\n" or line.startswith("["):  # the description follows, or an egg's extras
                    return
                if egg or line.startswith("Requires-Dist:"):
                    yield (line if egg else line.partition(":")[2]).strip()
    except OSError:
        return


def torch_dependants(installed: Installed) -> List[Dict[str, str]]:
    return [
        {"name": name, "version": version, "requires": requirement}
        for name, (version, record) in installed.items()
        for requirement in requirements_of(record)
        if NAMES_TORCH.match(requirement) and re.search("[<>=]", requirement.partition(";")[0])
    ]


def marker_values() -> Dict[str, str]:
    system = os.uname()
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": "%d.%d.%d" % sys.implementation.version[:3],
        "os_name": os.name,
        "platform_machine": system.machine,
        "platform_python_implementation": platform.python_implementation(),
        "platform_system": system.sysname,
        "python_full_version": "%d.%d.%d" % sys.version_info[:3],
        "python_version": "%d.%d" % sys.version_info[:2],
        "sys_platform": sys.platform,
    }


def examine(has_torch: bool) -> None:
    installed = distributions(sys.path)
    attempt("numpy", lambda: installed["numpy"][0] if "numpy" in installed else None)
    attempt("wheels", lambda: nvidia_wheels(installed))
    if has_torch:
        dependants = attempt("need_torch", lambda: torch_dependants(installed))
        if any(";" in one["requires"] for one in dependants or []):
            attempt("markers", marker_values)
