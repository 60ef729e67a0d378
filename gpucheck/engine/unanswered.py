"""The rules for probes that gave no answer: each is reported once, and none is overlooked."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpucheck.domains.catalogue import CHECKS
from gpucheck.domains.facts import Facts, Probe
from gpucheck.domains.gpu.inventory import job_gpus
from gpucheck.domains.job import own_bugs as bugs
from gpucheck.engine.results import Result, no_answer
from gpucheck.engine.selection import Selection
from gpucheck.process.steps import NOT_RUN, Task
from gpucheck.process.unfinished import NO_TIME, unfinished_tasks, why_unfinished

OUR_BUG = object()
PROBE_OF_PART = {name.lower(): probe for name, probe in Probe.__members__.items()} | {
    "system": Probe.DRIVER,
    "nvml": Probe.DRIVER,
    "nvml_gpus": Probe.HEALTH,
    "health": Probe.KERNEL_LOG,
    "xla": Probe.XLA_SEARCH,
    "libs": Probe.PACKAGES,
    "own_name": Probe.NETWORK,
    "folders": Probe.STORAGE,
    "allreduce": Probe.ALL_REDUCE,
}


def origin(task: Task) -> object:
    """What tasks have in common if they are silent for one reason. None for one that was never started."""
    if any(step.state == "bug" for step in task.steps):
        return OUR_BUG
    if any(step.state in ("crashed", "killed", "hung", "timed_out", "lacking") for step in task.steps):
        return id(task)
    reason = why_unfinished(task)
    return None if reason in (None, NO_TIME) else re.split(r"[:\d]", reason or "")[0]


def fold_silences(results: list[Result]) -> Iterator[Result]:
    """One task serves several checks. And when time runs out or their parent dies, many tasks are silent at once."""
    silent = [(result, origin(result.silent)) for result in results if result.status == "unknown" and result.silent]
    silent[:0] = [(result, OUR_BUG) for result in results if result.id == bugs.probes.id and result.status == "unknown"]
    first_of = {key: result for result, key in reversed(silent)}
    if lead := next((result for result, key in silent if key is not None), None):
        first_of[None] = lead
    causes = {id(result): first_of[key] for result, key in silent}
    folded = {id(result): causes[id(result)].id for result, _ in silent if causes[id(result)].id != result.id}
    standing = {result.id for result in results if result.status in ("fail", "unknown") and id(result) not in folded}
    heirs = {result.id: folded[id(result)] for result in results if id(result) in folded and result.id not in standing}
    for result in results:
        if cause := folded.get(id(result)) or heirs.get(result.caused_by or ""):
            cause = heirs.get(cause, cause)
            yield Result("skip", f"No answer: see {cause}.", id=result.id, subject=result.subject, caused_by=cause)
        else:
            yield result


def is_warned_of(task: Task, results: list[Result]) -> bool:
    warnings = [result for result in results if result.status == "warn"]
    if warnings and any(step.state == "hung" for step in task.steps):  # a step has a limit for a check to judge
        return True
    reason = why_unfinished(task) or ""
    told = warnings and warnings + [result for result in results if result.status == "skip"]
    return any(reason in line for result in told for line in (result.summary, *result.evidence))


def with_overlooked(results: list[Result], facts: Facts, selection: Selection) -> list[Result]:
    """A check that reads a missing answer as "nothing to report" must not make the run pass."""
    if any(result.status in ("fail", "unknown") for result in results):
        return results
    for path, task in unfinished_tasks(facts):
        never_asked = path[0] == "target" and facts.target.too_old
        another_jobs = path[0] == "nvml_gpus" and all(gpu.nvml is not task for gpu in job_gpus(facts))
        if never_asked or another_jobs or is_warned_of(task, results):
            continue
        probes = [PROBE_OF_PART[name] for name in reversed(path) if name in PROBE_OF_PART]
        asking = (check for probe in probes for check in selection.checks if probe in check.needs)
        check = next(asking, next((one for one in selection.checks if one is not bugs.probes), bugs.probes))
        step = next((step for step in task.steps if step.stuck or step.state in ("crashed", "killed")), NOT_RUN)
        left_out = (one for one in CHECKS.values() if one.group == check.group and not selection.includes(one))
        if "gpus" in path and step is not NOT_RUN and any(not one.deep for one in left_out):
            continue  # the step that it died in is a deselected check's to judge
        overlooked = replace(no_answer(f"The probe for {'.'.join(path)}", step, task), id=check.id)
        at = next((at for at, result in enumerate(results) if result.id == check.id), len(results))
        later = [one for one in results[at:] if one.id != check.id or one.subject or one.status == "warn"]
        return [*results[:at], overlooked, *later]
    return results
