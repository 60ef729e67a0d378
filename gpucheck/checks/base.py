"""What a check is, and what it can answer."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, TypedDict

from typing_extensions import Unpack

from gpucheck.facts import Facts, Probe
from gpucheck.facts.gpu import Gpu
from gpucheck.facts.silence import printed, why_unfinished
from gpucheck.facts.step import Step, Task
from gpucheck.report.model import Owner, Status

CODE: Final = "code"
ENVIRONMENT: Final = "environment"
SITE: Final = "site"


@dataclass(frozen=True)
class Result:
    status: Status
    summary: str
    evidence: Sequence[str] = ()
    owner: Owner | None = None
    fix: str | None = None
    commands: Sequence[str] = ()
    brief: str | None = None
    soft: bool = False
    follows: Sequence[str] = ()
    silent: Task | None = None  # the task whose answer is missing
    # Filled in by the engine:
    id: str = ""
    subject: str | None = None
    caused_by: str | None = None

    def softened(self, when: bool = True) -> "Result":
        """A failure of something that the job may never use: a warning, unless --only or --require names it."""
        return replace(self, soft=when)

    def following(self, *causes: str) -> "Result":
        """Becomes a skip that points at the first of these checks to fail on the same GPU or node-wide."""
        return replace(self, follows=causes)


@dataclass(frozen=True)
class Remedy:
    owner: Owner
    fix: str
    commands: Sequence[str] = ()


def passed(summary: str, *evidence: str, brief: str | None = None) -> Result:
    return Result("pass", summary, evidence, brief=brief)


def skip(summary: str, brief: str | None = None) -> Result:
    return Result("skip", summary, brief=brief)


def warn(summary: str, remedy: Remedy, *evidence: str, brief: str | None = None) -> Result:
    return Result("warn", summary, evidence, remedy.owner, remedy.fix, remedy.commands, brief)


def fail(summary: str, remedy: Remedy, *evidence: str, brief: str | None = None) -> Result:
    return replace(warn(summary, remedy, *evidence, brief=brief), status="fail")


def no_answer(doing: str, step: Step[Any], task: Task) -> Result:
    if step.state == "killed":
        fix = "The job has probably run out of host memory. Request more (Slurm: --mem), and run again."
        return Result("unknown", f"{doing} was killed from outside.", [step.message], fix=fix, silent=task)
    if step.state == "lacking":
        fix = "The library may be old, or not NVIDIA's own. The GPU is not to blame; --skip leaves the check out."
        return Result("unknown", f"{doing} needs a function that the library lacks.", seen(step), fix=fix, silent=task)
    if step.stuck:
        fix = "A slow file system or a stuck driver can cause this. Run again with a longer --timeout."
        return Result("unknown", f"{doing} had not finished within --timeout.", [step.message], fix=fix, silent=task)
    fix = "Run again, with a longer --timeout if the time ran out."
    why = seen(step) or list(filter(None, [why_unfinished(task)]))
    return Result("unknown", f"{doing} gave no answer.", why + printed(task)[-3:], fix=fix, silent=task)


def seen(step: Step[Any], task: Task | None = None) -> list[str]:
    """A step's error as evidence. After a crash, the last words of the process are all there is."""
    last_words = printed(task)[-3:] if task and step.state == "crashed" else []
    return [line.strip()[:400] for line in step.message.splitlines() if line.strip()][:3] + last_words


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
