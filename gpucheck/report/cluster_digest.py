"""Folds a cluster's report into what a person reads: a row for each kind of node, and each problem once."""

import re
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpucheck import hostlist
from gpucheck.report import digest
from gpucheck.report.model import ClusterReport, Finding, NodeReport, Status
from gpucheck.wording import count

PROBLEMS: tuple[Status, ...] = ("warn", "unknown", "fail")
RANK = {status: rank for rank, status in enumerate(digest.WORST_FIRST)}
CROSS_NODE = "cluster"
FIGURES = re.compile(r"(?:GPU|MIG)-[0-9a-f-]+|\b[0-9a-fA-F:]+:[0-9a-fA-F]+\.[0-7]\b|[0-9]+(?:\.[0-9]+)*")


@dataclass
class Grid:
    groups: list[str]
    rows: list[tuple[list[Status | None], list[str]]]  # None: not checked there


@dataclass
class Shared:
    """One finding, standing for its twins on other nodes."""

    finding: Finding
    nodes: dict[str, str] = field(default_factory=dict)  # each with its GPUs, as in "GPUs 0, 1"
    subjects: list[str] = field(default_factory=list)
    summaries: dict[str, list[str]] = field(default_factory=dict)
    evidence: dict[str, list[str]] = field(default_factory=dict)
    advice_differs: bool = False

    def add(self, node: str | None, gpus: str, finding: Finding, evidence: list[str]) -> None:
        self.nodes.update({node: gpus} if node else {})
        self.advice_differs |= (finding.fix, finding.commands) != (self.finding.fix, self.finding.commands)
        self.summaries.setdefault(finding.summary, []).append(node or "")
        for line in dict.fromkeys(evidence):
            self.evidence.setdefault(line, []).append(node or "")

    @property
    def where(self) -> str:
        gpus = set(self.nodes.values())
        return " ".join(filter(None, (hostlist.fold(self.nodes), gpus.pop() if len(gpus) == 1 else "")))

    @property
    def heading(self) -> list[str]:
        owner = "undecided" if self.finding.status == "unknown" else digest.OWNERS.get(self.finding.owner or "", "")
        return list(filter(None, (self.finding.id, self.where, owner)))

    @property
    def folded(self) -> digest.Folded:
        gpus: dict[str, list[str]] = {}
        for node, which in self.nodes.items():
            gpus.setdefault(which, []).append(node)
        said = [*(gpus.items() if len(gpus) > 1 else ()), *(self.summaries.items() if len(self.summaries) > 1 else ())]
        lines = [
            line if len(on) >= len(self.nodes) else f"{hostlist.fold(on)}: {line}"
            for line, on in (*said, *self.evidence.items())
            if line
        ]
        finding = self.finding
        if self.advice_differs:
            finding = replace(finding, fix=f"For {next(iter(self.nodes))}, and likewise the others: {finding.fix}")
        return digest.Folded(finding, self.subjects, lines)


def fold(report: ClusterReport, statuses: tuple[Status, ...] = PROBLEMS) -> list[Shared]:
    """In the order of `statuses`. Findings that differ only in their figures and the node's name are twins."""
    twins: dict[tuple[object, ...], Shared] = {}

    def add(node: str | None, gpus: str, folded: digest.Folded) -> None:
        one = folded.finding
        words = "\n".join([one.summary, one.fix or ""])
        wording = FIGURES.sub("#", words.replace(node, "#") if node else words)
        key = (one.id, one.status, one.owner, node is None, one.summary if one.group == CROSS_NODE else wording)
        shared = twins.setdefault(key, Shared(one))
        shared.add(node, gpus, one, folded.evidence)
        shared.subjects += folded.subjects

    for name, node in report.nodes.items():
        for folded in digest.fold(node, statuses):
            add(name, digest.where(node, folded.subjects), folded)
    for finding in (finding for finding in report.findings if finding.status in statuses):
        add(finding.subject, "", digest.Folded(finding, [], finding.evidence))
    return sorted(twins.values(), key=lambda shared: statuses.index(shared.finding.status))


def worst_by_group(findings: list[Finding]) -> dict[str, Status]:
    """Without the groups that do not apply. One that was blocked before any GPU was tried has earned no tick."""
    worst: dict[str, Status] = {}
    blocked, worked = set(), set()
    for finding in findings:
        group, status = finding.group, finding.status
        if finding.caused_by:
            blocked.add(group)
        elif status == "skip":
            continue
        elif finding.subject:
            worked.add(group)
        if group not in worst or RANK[status] < RANK[worst[group]]:
            worst[group] = status
    return worst | {group: "skip" for group in blocked - worked if worst[group] == "pass"}


def across_nodes(report: ClusterReport) -> dict[str, Status]:
    """A problem that could be laid at no node's door marks them all."""
    general: list[Status] = ["pass", *(one.status for one in report.findings if one.subject is None)]
    worst = dict.fromkeys(report.nodes, min(general, key=RANK.__getitem__))
    for finding in report.findings:
        if finding.subject in worst and (finding.caused_by or RANK[finding.status] < RANK[worst[finding.subject]]):
            worst[finding.subject] = finding.status
    return worst


def grid(report: ClusterReport) -> Grid:
    across = across_nodes(report)
    marks = {name: worst_by_group(node.findings) for name, node in report.nodes.items()}
    fullest_first = sorted(marks.values(), key=len, reverse=True)
    groups = list(dict.fromkeys(group for found in fullest_first for group in found))
    rows: dict[tuple[Status | None, ...], list[str]] = {}
    for name, found in marks.items():
        rows.setdefault((*map(found.get, groups), across[name]), []).append(name)
    healthy_first = sorted(rows.items(), key=lambda row: -min(RANK[status or "pass"] for status in row[0]))
    return Grid([*groups, CROSS_NODE], [(list(statuses), nodes) for statuses, nodes in healthy_first])


def own_status(node: NodeReport) -> Status:
    return "unknown" if node.verdict == "undecided" else node.verdict


def node_statuses(report: ClusterReport) -> dict[str, Status]:
    across = across_nodes(report)
    return {name: min(own_status(node), across[name], key=RANK.__getitem__) for name, node in report.nodes.items()}


def tally(report: ClusterReport) -> str:
    totals = Counter(node_statuses(report).values())
    words: dict[Status, str] = {"fail": "failed", "unknown": "undecided", "warn": "with warnings", "pass": "passed"}
    parts = [f"{totals[status]} {word}" for status, word in words.items() if totals[status]]
    return f"{count(len(report.nodes), 'node')}: {', '.join(parts)}"


def title(report: ClusterReport) -> list[str]:
    pythons = Counter(node.python.path for node in report.nodes.values() if node.python)
    about = (report.job and f"job {report.job}", *(path for path, _ in pythons.most_common(1)))
    return [f"gpucheck {report.gpucheck}", count(len(report.nodes), "node"), *filter(None, about)]


def overview(report: ClusterReport) -> list[tuple[Status, str]]:
    """What the nodes were found to share, and how the all-reduce went."""
    alike = [one.brief for one in report.findings if one.status == "pass" and one.brief]
    lines: list[tuple[Status, str]] = [("pass", f"alike: {', '.join(alike)}")] if alike else []
    worked = (one for one in report.findings if one.id == "cluster.allreduce" and one.status in ("pass", "skip"))
    return lines + [(one.status, f"all-reduce: {one.summary}") for one in worked if not one.subject]


def exclusion(report: ClusterReport) -> list[str]:
    """Unfolded, since a shell would take brackets for a pattern."""
    names = ",".join(filter(hostlist.is_name, report.exclude))
    return [f"--exclude={names}"] if names else []


def support_line(report: ClusterReport, problems: list[Shared]) -> str | None:
    if report.support and any(problem.finding.owner == "site" for problem in problems):
        return f"Cluster staff: {report.support} (--bundle-on-fail DIR writes the ticket)"
    return None
