"""What a job will start."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpucheck.domains.program.facts import Program
from gpucheck.domains.shell.facts import Shell
from gpucheck.schedulers.job import Launch


@dataclass(frozen=True)
class PythonStart:
    """One start of a Python, with all that decides what it can import."""

    python: str
    variables: Mapping[str, str]
    folder: str
    program: Program | None = None  # None where it runs none, as with `python -V`
    flags: tuple[str, ...] = ()
    via: tuple[str, ...] = ()  # the container that it runs in


@dataclass(frozen=True)
class Plan:
    starts: list[PythonStart] = field(default_factory=list)
    shell: Shell = field(default_factory=Shell)
    spread_by: list[Launch] = field(default_factory=list)  # launchers that may start tasks on other nodes
