"""Tells the errors that a job outlived, and those of earlier jobs and runs in the same file, from its last ones."""

import re
from dataclasses import dataclass, field

from gpucheck.explain.activity import Activity, between
from gpucheck.explain.incidents import Gravity, Incident
from gpucheck.explain.scan import Scan

# Python holds back up to 8 KiB of standard output, which can land below the error that ended it.
_MORE_THAN_A_BUFFER, _MANY_BAR_UPDATES, _LONG_OUTPUT = 400, 30, 1000
_SOME_PROGRESS, _SOME_OUTPUT, _MORE_THAN_AN_EPILOGUE = 3, 40, 250
_LONG_AFTER = 600  # seconds
_JOB_NUMBER = re.compile(r"\*\*\* (?:JOB|STEP) (\d+)")
# Errors that a job cannot meet as it winds down, and that leave no output behind in a buffer.
_AT_START = ("libs.", "shell.", "code.syntax", "code.arguments", "code.no_program")


@dataclass
class History:
    """One log's incidents, by what became of them."""

    start: int = 0  # the offset at which the last run begins
    failures: list[Incident] = field(default_factory=list)  # nothing shows that the job went on
    doubtful: list[Incident] = field(default_factory=list)  # a little output follows, which may have been buffered
    survived: list[Incident] = field(default_factory=list)
    earlier: list[Incident] = field(default_factory=list)  # of an earlier job or run
    clues: list[Incident] = field(default_factory=list)
    harmless: list[Incident] = field(default_factory=list)


def is_stop(incident: Incident) -> bool:
    """Whether the scheduler stopped the job, as it says itself."""
    return incident.signature.by_scheduler


def _is_later(time: float | None, incident: Incident) -> bool:
    return time is not None and incident.line.time is not None and time - incident.line.time > _LONG_AFTER


def _is_outlived(incident: Incident, activity: Activity) -> bool:
    """Whether more work follows than could have been held in a buffer, or done by other ranks as they wound down."""
    offset = incident.offset
    progress, output = between(activity.progress, offset), between(activity.output, offset)
    # A job has some time between the scheduler's signal and its end.
    bars = between(activity.bars, offset) // (20 if is_stop(incident) else 1)
    if progress - between(activity.bars, offset) >= _MORE_THAN_A_BUFFER or bars >= _MANY_BAR_UPDATES:
        return True
    if between(activity.later_runs, offset) or (progress and _is_later(activity.last_progress_time, incident)):
        return True
    restart = next((start for start in activity.starts if start > offset), None)
    if restart is not None and between(activity.progress, restart) >= _SOME_PROGRESS:
        return True
    rerun = next((start for start in activity.reruns if start > offset), None)
    if rerun is not None and incident.signature.id.startswith(_AT_START) and between(activity.output, rerun) >= 5:
        return True
    is_finished = progress >= _SOME_PROGRESS and between(activity.program_finished, offset)
    return not is_stop(incident) and bool(is_finished or output >= _LONG_OUTPUT)


def _is_passed(incident: Incident, activity: Activity, succeeded: bool) -> bool:
    """Whether the job seems to have gone on after an error that need not have ended it."""
    progress, output = between(activity.progress, incident.offset), between(activity.output, incident.offset)
    if incident.gravity is Gravity.FATAL:
        return False
    if incident.gravity is Gravity.QUOTED or succeeded:
        return True
    if incident.gravity is Gravity.SURVIVABLE:
        return bool(progress or output >= 3 or (output and activity.looks_finished))
    if output and _is_later(activity.last_output_time, incident):
        return True
    is_finished = between(activity.program_finished, incident.offset) or (activity.looks_finished and output >= 5)
    enough_output = _SOME_OUTPUT if incident.role == "ordinary" else _MORE_THAN_AN_EPILOGUE
    return progress >= _SOME_PROGRESS or output >= enough_output or bool(is_finished)


def _job_number(incident: Incident) -> str | None:
    found = _JOB_NUMBER.search(incident.line.text)
    return found[1] if found else None


def _is_launchers(incident: Incident) -> bool:
    return incident.signature.inconclusive and incident.role == "aftermath"


def _are_of_two_runs(first: Incident, last: Incident, fatal: list[Incident], activity: Activity) -> bool:
    """Whether two fatal incidents ended different runs, and are not one failure as several processes saw it."""
    output = between(activity.output, first.offset, last.offset)
    restarted = bool(between(activity.starts, first.offset, last.offset))
    if is_stop(first):
        if is_stop(last):
            return len({_job_number(first), _job_number(last)} - {None}) == 2
        return restarted or last.signature.id.startswith(_AT_START) or (last.role != "aftermath" and output >= 3)
    if is_stop(last):
        return (
            restarted
            or between(activity.progress, first.offset, last.offset) >= _SOME_PROGRESS
            or output >= _SOME_OUTPUT
        )
    if last.role == "aftermath":
        ran_again = first.signature.id.startswith(_AT_START) and last.signature.interrupts and output >= 10
        return ran_again or (restarted and output >= 3)
    if first.signature.accounts_for(last.signature) and not restarted:
        return False
    if first.signature.interrupts and last.signature.id.startswith(_AT_START):
        return True
    if restarted or first.role == "aftermath":
        return restarted
    if first.line.writer != last.line.writer:
        return False
    if first.line.writer:  # a process dies only once
        return True
    reports = [one.offset for one in fatal if _is_launchers(one) and one.offset > first.offset]
    return not reports or (min(reports) < last.offset and last.role != "symptom")


def _end_of_earlier_runs(failures: list[Incident], activity: Activity) -> int:
    """The offset of the last fatal incident that belongs to an earlier run than the log's last error, or -1."""
    fatal = [one for one in failures if one.gravity is Gravity.FATAL]
    end = -1
    # The launcher's last words say nothing of which run they close, so the last error of substance is asked too.
    substantial = [one for one in fatal if one.role != "aftermath"]
    for last in {*fatal[-1:], *substantial[-1:], *[one for one in fatal if is_stop(one)][-1:]}:
        before = (one for one in reversed(fatal) if one.offset < last.offset)
        end = max(end, next((one.offset for one in before if _are_of_two_runs(one, last, fatal, activity)), -1))
    # An error that was only printed belongs to an earlier run if another began before the job died of something else.
    if substantial and substantial[-1].signature.ending:
        starts = (start for start in reversed(activity.starts) if start < substantial[-1].offset)
        last_start = next(starts, -1)
        end = max([end, *(one.offset for one in failures if one.offset < last_start)])
    return end


def history_of(scan: Scan, incidents: list[Incident], succeeded: bool) -> History:
    """Sort a log's incidents. `succeeded` says that the scheduler saw the job exit with status 0."""
    history, activity = History(start=scan.bounds.last_job_start), scan.activity
    recent = []
    for incident in incidents:
        if incident.role == "harmless":
            history.harmless.append(incident)
        elif incident.offset < history.start:
            history.earlier += [] if incident.role == "clue" else [incident]
        elif incident.role == "clue":
            history.clues.append(incident)
        elif not _is_outlived(incident, activity):
            recent.append(incident)
        else:
            (history.earlier if incident.gravity is Gravity.FATAL else history.survived).append(incident)

    end = max([_end_of_earlier_runs(recent, activity), *(one.offset for one in history.earlier)])
    for incident in recent:
        if incident.offset <= end:
            (history.earlier if incident.gravity is Gravity.FATAL else history.survived).append(incident)
        else:
            (history.doubtful if _is_passed(incident, activity, succeeded) else history.failures).append(incident)
    history.start = max([history.start, *(one.offset for one in history.earlier)])
    return history
