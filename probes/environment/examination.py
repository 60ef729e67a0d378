"""After a framework has failed: are its dependencies there, are its files whole, and can this CPU run it?"""

import os
import re
import sys
from typing import Any, Dict, List, Optional

from ..runtime.files import read
from ..runtime.steps import attempt
from .damage import damaged_packages
from .distributions import marker_values, requirements_of
from .inventory import canonical, distributions, is_wheel

COMMON_INSTRUCTIONS = ("avx", "avx2")


def _dependencies(distribution: Optional[str]) -> Optional[Dict[str, Any]]:
    """Only a wheel's: conda goes by its own records, and its builds often differ from what their metadata says."""
    installed = distributions(sys.path)
    if distribution not in installed or not is_wheel(installed[distribution][1]):
        return None
    requirements = [text for text in requirements_of(installed[distribution][1]) if "extra ==" not in text]
    names = [canonical(re.split(r"[^\w.-]", text)[0]) for text in requirements]
    return {
        "requirements": requirements,
        "installed": {name: installed[name][0] for name in names if name in installed},
        "markers": marker_values(),
    }


def _cpu_lacks() -> List[str]:
    flags = re.search(r"(?m)^flags\s*:(.*)", read("/proc/cpuinfo"))
    if not flags or os.uname().machine != "x86_64":
        return []
    return [name.upper() for name in COMMON_INSTRUCTIONS if name not in flags.group(1).split()]


def examine(folder: str, distribution: Optional[str], error: str) -> None:
    attempt("dependencies", lambda: _dependencies(distribution))
    attempt("cpu_lacks", _cpu_lacks)
    attempt("damaged", lambda: damaged_packages(folder, error))
