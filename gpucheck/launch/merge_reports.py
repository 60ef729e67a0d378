"""Makes one report of the checks that tasks bound to different GPUs made on one node."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpucheck.report.model import Finding, Report, verdict_of

_NO_ANSWER = Finding(
    id="cuda.visible",
    status="unknown",
    summary="A task that is bound to other GPUs gave no answer about them.",
    fix="Run again, with a longer --timeout if the time ran out.",
)


def merge_task_reports(first: Report, others: Sequence[Report | None], strict: bool) -> Report:
    """Add the other tasks' GPUs and new findings to the first task's report. None is a task that gave no answer."""
    if not others:
        return first
    findings, gpus = list(first.findings), {gpu.id: gpu for gpu in first.gpus}
    for other in others:
        known = {(one.id, one.subject, one.status, None if one.subject else one.summary) for one in findings}
        for one in other.findings if other else [_NO_ANSWER]:
            adds = one.subject or one.status not in ("pass", "skip")
            if adds and (one.id, one.subject, one.status, None if one.subject else one.summary) not in known:
                findings.append(one)
        for gpu in other.gpus if other else []:
            gpus.setdefault(gpu.id, replace(gpu, index=len(gpus)))
    order = {check_id: place for place, check_id in enumerate(dict.fromkeys(one.id for one in findings))}
    findings.sort(key=lambda one: order[one.id])
    for place, one in enumerate(findings):
        if (one.id, one.status) == ("cuda.visible", "pass") and len(gpus) > len(first.gpus):
            findings[place] = replace(one, brief=f"{len(gpus)} GPUs among the tasks")  # no longer `1 x H100`
    return replace(
        first,
        verdict=verdict_of(findings, strict),
        seconds=max(report.seconds for report in (first, *others) if report),
        gpus=list(gpus.values()),
        notes=[*first.notes, "GPUs are numbered across the tasks"],
        findings=findings,
    )
