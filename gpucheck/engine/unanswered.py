"""The rules for probes that gave no answer: each is reported once, and none is overlooked."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpucheck.engine.check import Check
from gpucheck.engine.results import Result, no_answer
from gpucheck.engine.selection import Selection
from gpucheck.engine.steps import NO_TIME, Task

UnfinishedTask = tuple[str, Task]  # with its place in the facts, such as "gpus.0.cuda"
_OUR_BUG = object()


def _reason_for_no_answer(task: Task) -> object:
    """A key that is equal for tasks that gave no answer for one reason. None for one that there was no time for."""
    if any(step.state == "bug" for step in task.steps):
        return _OUR_BUG
    if task.last_step.cut_short or any(step.state == "lacking" for step in task.steps):
        return id(task)
    return None if task.unfinished == NO_TIME else task.unfinished


def fold_unanswered(results: list[Result]) -> Iterator[Result]:
    """Leave one undecided result for each reason, and make the others skips that point at it.

    One task serves several checks. And when time runs out or their parent dies, many tasks end at once.
    """
    unanswered = [(result, _OUR_BUG) for result in results if result.lists_bugs]
    unanswered += [
        (one, _reason_for_no_answer(one.silent)) for one in results if one.status == "unknown" and one.silent
    ]
    first_with = {reason: result for result, reason in reversed(unanswered)}
    if used_the_time := next((result for result, reason in unanswered if reason is not None), None):
        first_with[None] = used_the_time
    folded = {id(one): first_with[reason].id for one, reason in unanswered if first_with[reason].id != one.id}
    standing = {result.id for result in results if result.status in ("fail", "unknown") and id(result) not in folded}
    # What was skipped because of a check that is now folded must point further.
    reported_by = {one.id: folded[id(one)] for one in results if id(one) in folded and one.id not in standing}
    for result in results:
        if cause := folded.get(id(result)) or reported_by.get(result.caused_by or ""):
            cause = reported_by.get(cause, cause)
            yield Result("skip", f"No answer: see {cause}.", id=result.id, subject=result.subject, caused_by=cause)
        else:
            yield result


def _checks_served_by(task: Task, checks: Iterable[Check]) -> list[Check]:
    """Those that need this task's probe, and then those that need another probe of the same subject."""
    kind = type(task)
    related = [one for one in checks if any(spec.result.__module__ == kind.__module__ for spec in one.needs)]
    return sorted(related, key=lambda one: not any(spec.result is kind for spec in one.needs))


def _is_accounted_for(task: Task, results: list[Result], selection: Selection) -> bool:
    """Whether a check has judged the step that ended the task, or the user left out the check that would."""
    checks, step = selection.catalogue, task.last_step
    users = [check for check in checks.values() if any(spec.result is type(task) for spec in check.probes)]
    warned = {result.id for result in results if result.status == "warn"}
    if step.state == "hung" and warned:  # a step has a limit so that a check can judge it
        return True
    if step.cut_short and any(check.id in warned for check in users):
        return True
    on_each_gpu = [check for check in users if check.scope and not check.deep]
    left_out = {check.group for check in on_each_gpu if not selection.includes(check)}
    return step.cut_short and any(check.group in left_out for check in _checks_served_by(task, selection.checks)[:1])


def with_overlooked(results: list[Result], unfinished: Iterable[UnfinishedTask], selection: Selection) -> list[Result]:
    """Add an undecided result if the run would pass with an unfinished task that no check has reported.

    A check may read a missing answer as "nothing to report".
    """
    if any(result.status in ("fail", "unknown") for result in results):
        return results
    for place, task in unfinished:
        if _is_accounted_for(task, results, selection):
            continue
        ordinary_first = sorted(selection.checks, key=lambda one: one.always)
        check = (_checks_served_by(task, selection.checks) or ordinary_first)[0]
        overlooked = replace(no_answer(f"The probe for {place}", task.last_step, task), id=check.id)
        at = next((at for at, result in enumerate(results) if result.id == check.id), len(results))
        later = [one for one in results[at:] if one.id != check.id or one.subject or one.status == "warn"]
        return [*results[:at], overlooked, *later]
    return results
