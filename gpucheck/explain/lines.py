"""One line of a log, without what launchers and loggers put in front of it."""

import re
from dataclasses import dataclass

_PREFIX = re.compile(
    r"""
      \[?\d{4}[-/]\d\d[-/]\d\d[T\ ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?:?(?:\ std(?:out|err)\ [FP])?\ ?
    | \[\d\d:\d\d:\d\d(?:\.\d+)?\]\ ?
    | (?:\[)?[A-Z][a-z]{2}\ [\ \d]\d\ \d\d:\d\d:\d\d\]?\ ?
    | \[rank(?P<rank>\d{1,7})\]:\ ?                                    # torch
    | \[[a-z_]+(?P<local_rank>\d{1,7})(?:\|\d+)?\]:                       # torchrun --tee
    | \[\d+,(?P<mpi_rank>\d{1,7})\]<std(?:out|err)>:\ ?                # mpirun --tag-output
    | \ {0,6}(?P<task>\d{1,7}):(?:\ |$)                                # srun --label
    | \((?P<worker>[\w.:\ -]{0,60}?pid=\d+)[^)]{0,60}\)\ ?             # Ray, vLLM
    | (?:ERROR|WARNING|INFO)\ \d\d-\d\d\ \d\d:\d\d:\d\d\ (?:\[[\w./]+:\d+\])?\ ?
    | (?P<node>(?!(?:cuda|gpu|rank|worker|step|epoch|layer|lib)\d\b)[a-z][a-z-]*\d[a-z0-9.-]*):(?:\ |$)   # pdsh
    """,
    re.VERBOSE,
)
_NAMED_RANK = re.compile(r"(?:\bRank (?=\d+\])|\) local_rank: )(\d{1,7})")
_NCCL_NODE = re.compile(r"([A-Za-z][\w.-]*):\d+:\d+ \[\d+\]")
_CLOCK = re.compile(r"(?:\d{4}-|\b[IWEF])(\d\d)-?(\d\d)[T ](\d\d:\d\d:\d\d(?:[.,]\d+)?)")


@dataclass(frozen=True)
class Line:
    text: str
    writer: tuple[str, ...] = ()  # tells interleaved processes apart
    rank: int | None = None
    task: int | None = None
    node: str | None = None
    time: str | None = None  # sorts in order of time, within a year


def parse(raw: bytes) -> Line:
    full = raw.decode("utf-8", "replace")
    found: dict[str, str] = {}
    position = 0
    while (match := _PREFIX.match(full, position)) and match.end() > position:
        found.update({name: value for name, value in match.groupdict().items() if value})
        position = match.end()
    text = full[position:].rstrip()
    named, nccl, clock = _NAMED_RANK.search(text), _NCCL_NODE.match(text), _CLOCK.search(full, 0, position + 60)
    ranks = (found.get("rank"), named and named[1], found.get("mpi_rank"), found.get("task"), found.get("local_rank"))
    rank = next(filter(None, ranks), None)
    return Line(
        text,
        tuple(f"{name} {value}" for name, value in found.items()),
        int(rank) if rank else None,
        int(found["task"]) if "task" in found else None,
        found.get("node") or (nccl[1] if nccl else None),
        "".join(clock.groups()).replace(",", ".") if clock and clock[1] != "00" else None,
    )
