"""Makes one report of the checks that tasks bound to different GPUs made on one node."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpucheck.report.model import Finding, Report, verdict_of

SILENT_TASK = Finding(
    id="cuda.visible",
    status="unknown",
    summary="A task that is bound to other GPUs gave no answer about them.",
    fix="Run again, with a longer --timeout if the time ran out.",
)


def gpus_line(report: Report, findings: list[Finding], gpus: int) -> list[Finding]:
    """The first task's `1 x H100` would misstate what was tried."""
    stale = [one for one in findings if one.id == "cuda.visible" and one.status == "pass" and gpus > len(report.gpus)]
    return [replace(one, brief=f"{gpus} GPUs among the tasks") if one in stale else one for one in findings]


def joined(first: Report, others: Sequence[Report | None], strict: bool) -> Report:
    """The facts stay the first task's."""
    if not others:
        return first
    findings, gpus = list(first.findings), {gpu.id: gpu for gpu in first.gpus}
    for other in others:
        known = {(one.id, one.subject, one.status, None if one.subject else one.summary) for one in findings}
        for one in other.findings if other else [SILENT_TASK]:
            adds = one.subject or one.status not in ("pass", "skip")
            if adds and (one.id, one.subject, one.status, None if one.subject else one.summary) not in known:
                findings.append(one)
        for gpu in other.gpus if other else []:
            gpus.setdefault(gpu.id, replace(gpu, index=len(gpus)))
    order = {check_id: place for place, check_id in enumerate(dict.fromkeys(one.id for one in findings))}
    findings = sorted(gpus_line(first, findings, len(gpus)), key=lambda one: order[one.id])
    return replace(
        first,
        verdict=verdict_of(findings, strict),
        seconds=max(report.seconds for report in (first, *others) if report),
        gpus=list(gpus.values()),
        notes=[*first.notes, "GPUs are numbered across the tasks"],
        findings=findings,
    )
