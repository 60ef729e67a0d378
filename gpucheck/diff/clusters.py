"""What differs between two checks of many nodes. No two allocations need share a node, so kinds are compared."""

from collections.abc import Iterator

from gpucheck import hostlist
from gpucheck.bundle.archive import Saved
from gpucheck.bundle.recorded import facts_of
from gpucheck.diff.compare import Change, Difference, fact_changes, label
from gpucheck.domains.cluster.comparison import ASPECTS, by_value
from gpucheck.domains.cluster.traffic import rate
from gpucheck.domains.cluster.traits import traits_of
from gpucheck.launch.cluster.merge import merge
from gpucheck.report import cluster_digest, files
from gpucheck.report.model import SCHEMA, ClusterReport, Report
from gpucheck.wording import count

SAME_BANDWIDTH = 0.75  # of the faster; runs differ by less

Row = tuple[str, str, str | None, str | None]


def as_cluster(report: Report) -> ClusterReport:
    return merge({hostlist.short(report.host): files.packed(report)}, [])


def typical_node(report: ClusterReport, like: str | None = None) -> tuple[str, Report] | None:
    """The node of that name, or else the healthiest."""
    statuses = cluster_digest.node_statuses(report)
    answered = [name for name, node in report.nodes.items() if node.findings]
    best = max(answered, key=lambda name: (name == like, cluster_digest.RANK[statuses[name]]), default=None)
    return None if best is None else (best, files.unpacked(report.nodes[best]))


def problems(report: ClusterReport) -> dict[str, str]:
    found: dict[str, dict[str, list[str]]] = {}
    for shared in reversed(cluster_digest.fold(report)):
        finding = shared.finding
        outcome = finding.status + (f" ({finding.owner})" if finding.owner else "")
        found.setdefault(finding.id, {}).setdefault(outcome, []).extend(shared.nodes)
    return {
        check_id: ", ".join(f"{how} on {hostlist.fold(on)}" if on else how for how, on in outcomes.items())
        for check_id, outcomes in found.items()
    }


def passes(report: ClusterReport) -> dict[str, str]:
    everywhere = (report.findings, *(node.findings for node in report.nodes.values()))
    return {one.id: "pass" for findings in everywhere for one in findings if one.status == "pass"}


def make_up(report: ClusterReport) -> dict[str, str]:
    """Each aspect's usual value, and the nodes that have another."""
    traits = {name: traits_of(node) for name, node in report.nodes.items()}
    described: dict[str, str] = {}
    for check_id, aspect in ASPECTS.items():
        kinds = by_value({name: one.values[check_id] for name, one in traits.items() if check_id in one.values})
        others = [f"{value} on {hostlist.fold(nodes)}" for value, nodes in list(kinds.items())[1:]]
        described |= {aspect.noun.removeprefix("The "): ", but ".join([next(iter(kinds)), *others])} if kinds else {}
    return described


def all_reduce_rows(a: ClusterReport, b: ClusterReport) -> Iterator[Row]:
    if a.allreduce and b.allreduce:
        ways = [f"{one.backend} over {', '.join(one.transports)}" for one in (a.allreduce, b.allreduce)]
        yield "all-reduce", "transport", ways[0], ways[1]
        slower, faster = sorted((a.allreduce.bandwidth, b.allreduce.bandwidth))
        if slower < SAME_BANDWIDTH * faster:
            yield "all-reduce", "bandwidth", rate(a.allreduce.bandwidth), rate(b.allreduce.bandwidth)


def differences(a: ClusterReport, b: ClusterReport) -> list[Row]:
    rows: list[Row] = [("nodes", "names", hostlist.fold(a.nodes), hostlist.fold(b.nodes))]
    first, second = make_up(a), make_up(b)
    rows += [("nodes", name, first[name], second[name]) for name in first if name in second]
    troubled = problems(a), problems(b)
    first, second = passes(a) | troubled[0], passes(b) | troubled[1]
    rows += [("findings", name, first.get(name), second.get(name)) for name in troubled[0] | troubled[1]]
    return [row for row in (*rows, *all_reduce_rows(a, b)) if row[2] != row[3]]


def label_of(path: str, saved: Saved) -> str:
    if cluster := saved.cluster:
        return f"{path} ({count(len(cluster.nodes), 'node')}, {cluster.started}, check: {cluster.verdict})"
    return label(path, saved)


def compare(paths: tuple[str, str], a: Saved, b: Saved) -> Difference:
    """The nodes by their kinds, and then one node of each side in detail. One side may be a single node."""
    first, second = (one.cluster or (one.report and as_cluster(one.report)) for one in (a, b))
    assert first and second
    changes, notes = [Change(*row) for row in differences(first, second)], []
    lone = next((next(iter(one.nodes)) for one in (first, second) if len(one.nodes) == 1), None)
    ours = typical_node(first, lone)
    theirs = typical_node(second, ours and ours[0])
    if ours and theirs and (facts_a := facts_of(ours[1])) and (facts_b := facts_of(theirs[1])):
        details = fact_changes((Saved(), Saved()), (facts_a, facts_b), [])
        changes += [change for change in details if change.section not in ("driver", "gpu")]
        notes.append(f"Libraries, frameworks and variables are those of {ours[0]} in A and {theirs[0]} in B.")
    a_label, b_label = label_of(paths[0], a), label_of(paths[1], b)
    return Difference(schema=SCHEMA, kind="diff", a=a_label, b=b_label, changes=changes, notes=notes)
