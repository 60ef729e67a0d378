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


def _check_to_report(task: Task, selection: Selection) -> Check:
    """The selected check that is nearest to this task: one that needs its probe, or another of the same subject."""
    kind = type(task)

    def nearness(check: Check) -> tuple[bool, ...]:
        own, inherited = ({spec.result for spec in specs} for specs in (check.needs, check.probes))
        return kind in own, kind in inherited, any(one.__module__ == kind.__module__ for one in own), not check.always

    return max(selection.checks, key=nearness)


def _is_accounted_for(task: Task, results: list[Result], selection: Selection) -> bool:
    """Whether a check has judged the step that ended the task, or the user left out the check that would."""
    if not task.last_step.cut_short:
        return False
    users = [one for one in selection.catalogue.values() if any(spec.result is type(task) for spec in one.probes)]
    warned = {result.id for result in results if result.status == "warn"}
    # A step has a limit so that a check can judge its hang.
    if (warned and task.last_step.state == "hung") or any(check.id in warned for check in users):
        return True
    group = _check_to_report(task, selection).group
    return any(one.scope and one.group == group and not (one.deep or selection.includes(one)) for one in users)


def with_overlooked(results: list[Result], unfinished: Iterable[UnfinishedTask], selection: Selection) -> list[Result]:
    """Add an undecided result if the run would pass with an unfinished task that no check has reported.

    A check may read a missing answer as "nothing to report".
    """
    if any(result.status in ("fail", "unknown") for result in results):
        return results
    for place, task in unfinished:
        if _is_accounted_for(task, results, selection):
            continue
        check = _check_to_report(task, selection)
        overlooked = replace(no_answer(f"The probe for {place}", task.last_step, task), id=check.id)
        at = next((at for at, result in enumerate(results) if result.id == check.id), len(results))
        later = [one for one in results[at:] if one.id != check.id or one.subject or one.status == "warn"]
        return [*results[:at], overlooked, *later]
    return results
