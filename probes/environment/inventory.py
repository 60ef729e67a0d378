"""Every installed package's version, from file names alone, and whether it is a wheel."""

import glob
import os
import re
import sys
from typing import Dict, List, Optional, Tuple

from ..runtime.files import names_in, read
from ..runtime.steps import step

DISTRIBUTION = re.compile(r"([^-]+)-(\d[^-]*?)(-py.*)?\.(dist|egg)-info$")
CONDA_RECORD = re.compile(r"(.+)-([^-]+)-([^-]+)\.json$")

Installed = Dict[str, Tuple[str, str]]  # name: version, and the folder of its records


def canonical(name: str) -> str:
    return re.sub(r"[_.]+", "-", name).lower()


def is_wheel(record: str) -> bool:
    """Whether pip or uv installed it. conda's packages say "conda" here, or have an egg-info."""
    return record.endswith(".dist-info") and read(os.path.join(record, "INSTALLER")).strip() != "conda"


def distributions(sites: List[str]) -> Installed:
    found: Installed = {}
    for site in sites:  # the first on the path is the one that is imported
        for match in filter(None, map(DISTRIBUTION.match, names_in(site))):
            found.setdefault(canonical(match.group(1)), (match.group(2), os.path.join(site, match.group())))
    return found


def versions(prefix: str, sites: List[str]) -> Dict[str, str]:
    if not os.path.isdir(prefix):
        raise OSError(f"{prefix} is not on this machine")
    found = {name: version for name, (version, _) in distributions(sites).items()}
    for match in filter(None, map(CONDA_RECORD.match, names_in(os.path.join(prefix, "conda-meta")))):
        found["conda:" + match.group(1)] = match.group(2) + " " + match.group(3)
    return found


def packages(prefix: Optional[str]) -> None:
    """Of this interpreter, or of the environment at `prefix`."""
    sites = glob.glob(glob.escape(prefix) + "/lib*/python*/*-packages") if prefix else sys.path
    step("packages", lambda: versions(prefix or sys.prefix, sites))
