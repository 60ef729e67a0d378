"""A task that ended before it had said everything says why in the first line of its log."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import asdict

from gpucheck.process.steps import Step, Task

MARK = "unfinished: "
NO_TIME = "--timeout left no time for it"


def unfinished(reason: str, log: list[str]) -> list[str]:
    return [MARK + reason, *log]


def why_unfinished(task: Task) -> str | None:
    return task.log[0].removeprefix(MARK) if task.log and task.log[0].startswith(MARK) else None


def printed(task: Task) -> list[str]:
    return task.log if why_unfinished(task) is None else task.log[1:]


def unfinished_tasks(part: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Task]]:
    """Each with the names that lead to it in the facts."""
    if isinstance(part, Task):
        yield from [(path, part)] if why_unfinished(part) else []
    elif isinstance(part, Struct | dict | list) and not isinstance(part, Step):
        named = asdict(part) if isinstance(part, Struct) else part if isinstance(part, dict) else dict(enumerate(part))
        for name, inner in named.items():
            yield from unfinished_tasks(inner, (*path, str(name)))
