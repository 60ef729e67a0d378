"""What a check can answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from gpucheck.process.steps import Step, Task
from gpucheck.process.unfinished import printed, why_unfinished
from gpucheck.report.model import Owner, Status
from gpucheck.schedulers import option_hint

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
        fix = f"The job has probably run out of host memory. Request more{option_hint('memory')}, and run again."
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


def tell_staff(request: str) -> Remedy:
    return Remedy(SITE, f"Use another node, and ask cluster staff to {request}.")
