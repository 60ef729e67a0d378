"""What a check is."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from typing_extensions import Unpack

from gpucheck.domains.facts import Facts, Gpu, Probe
from gpucheck.engine.results import Result


@dataclass(frozen=True, eq=False)
class Check:
    id: str
    title: str
    judge: Callable[..., Result | Iterable[Result]]
    per_gpu: bool
    needs: Sequence[Probe] = ()
    after: Sequence["Check"] = ()
    unless: Callable[[Facts], Result | None] | None = None
    soft: bool = False
    deep: bool = False
    quiet: bool = False

    @property
    def group(self) -> str:
        return self.id.partition(".")[0]

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.judge) or "").split())

    @property
    def probes(self) -> set[Probe]:
        return set(self.needs).union(*(earlier.probes for earlier in self.after))


class Options(TypedDict, total=False):
    needs: Sequence[Probe]  # besides what the checks in `after` need
    after: Sequence[Check]  # it is skipped where one of these fails, or is skipped in the same group
    unless: Callable[[Facts], Result | None]  # a reason why it does not apply, asked before `after`
    soft: bool  # the job may never use this: a failure that it reports for an unselected check is softened
    deep: bool  # runs under --deep, or when named by id
    quiet: bool  # its pass is reported only when --only or --require names it


def check(
    check_id: str, title: str, **options: Unpack[Options]
) -> Callable[[Callable[[Facts], Result | Iterable[Result]]], Check]:
    return lambda judge: Check(check_id, title, judge, per_gpu=False, **options)


def gpu_check(
    check_id: str, title: str, **options: Unpack[Options]
) -> Callable[[Callable[[Facts, Gpu], Result]], Check]:
    """A check that is asked once for each visible GPU."""
    return lambda judge: Check(check_id, title, judge, per_gpu=True, **options)
