"""What was learnt about a framework's failure that no change of variables cured."""

from msgspec import Struct

from gpucheck.facts.step import NOT_RUN, Step, Task


class DamagedPackage(Struct, omit_defaults=True):
    name: str
    version: str
    files: dict[str, str]  # path: how it differs from the installer's record
    named: bool = False  # the error names one of these files
    conda_url: str | None = None  # None for a wheel


class Dependencies(Struct, omit_defaults=True):
    requirements: list[str] = []  # as the framework declares them
    installed: dict[str, str] = {}  # the versions of the packages that they name
    markers: dict[str, str] = {}  # what their conditions are evaluated with


class KnownError(Struct, omit_defaults=True):
    """The log signature that matches the error, with its texts filled in."""

    id: str
    is_cause: bool  # otherwise a symptom or an aftermath, which has several causes
    summary: str
    fix: str
    commands: list[str] = []
    install: str | None = None  # the requirement that cures it


class Examination(Task):
    dependencies: Step[Dependencies] = NOT_RUN
    cpu_lacks: Step[list[str]] = NOT_RUN
    damaged: Step[list[DamagedPackage]] = NOT_RUN


class Diagnosis(Struct, omit_defaults=True):
    known: KnownError | None = None
    dependencies: Dependencies | None = None
    cpu_lacks: list[str] = []  # of the instruction sets that frameworks are commonly built with
    damaged: list[DamagedPackage] = []
