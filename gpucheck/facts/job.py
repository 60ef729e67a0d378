"""What the job asked for, and the variables that shape it."""

from msgspec import Struct


class Job(Struct, omit_defaults=True):
    gpus: int  # needed on this node
    gpus_from: str | None = None  # what says so; None for "at least one"
    scheduler: str | None = None
    id: str | None = None
    granted_gpus: int | None = None
    granted_cores: int | None = None
    local_ranks: int = 1
    nodes: int = 1
    ignored_frameworks: list[str] = []  # named by --skip
    variables: dict[str, str] = {}  # from an allow-list, so that no secret enters a report
