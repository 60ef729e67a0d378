"""The cores that this job may use, and how much of them it gets."""

from msgspec import Struct

from gpucheck.facts.step import NOT_RUN, Step, Task


class Cores(Struct):
    affinity: list[int]
    on_node: int
    quota: float | None = None
    spinners: int = 1  # how many cores the measurement tried to use at once


class Window(Struct):
    share: float
    steal: float = 0.0
    iowait: float = 0.0


class Competitor(Struct):
    pid: int
    cores: float
    mine: bool
    name: str | None = None


class Cpu(Task):
    cores: Step[Cores] = NOT_RUN
    windows: Step[list[Window]] = NOT_RUN
    competitors: Step[list[Competitor]] = NOT_RUN
