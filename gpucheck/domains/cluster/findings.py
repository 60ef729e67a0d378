"""The findings that take more than one node to make. Their ids are public."""

from collections.abc import Sequence

from gpucheck.report.model import Finding, Owner, Status

ANSWER, REACH, ALL_REDUCE, TRANSPORT = "cluster.answer", "cluster.reach", "cluster.allreduce", "cluster.transport"
CLOCK, SPEED = "cluster.clock", "cluster.speed"


def passed(check_id: str, summary: str, *evidence: str, brief: str | None = None) -> Finding:
    return Finding(id=check_id, status="pass", summary=summary, evidence=list(evidence), brief=brief)


def skipped(check_id: str, summary: str, caused_by: str | None = None) -> Finding:
    return Finding(id=check_id, status="skip", summary=summary, caused_by=caused_by)


def problem(
    check_id: str,
    status: Status,
    owner: Owner | None,
    node: str | None,
    summary: str,
    fix: str,
    evidence: Sequence[str] = (),
    commands: Sequence[str] = (),
) -> Finding:
    return Finding(
        id=check_id,
        status=status,
        subject=node,
        owner=None if status == "unknown" else owner,
        summary=summary,
        evidence=list(evidence),
        fix=fix,
        commands=list(commands),
    )
