"""What --bundle-on-fail and --requeue do about a failed check of the job's nodes."""

import contextlib

from gpucheck import clock
from gpucheck.bundle.case import Case
from gpucheck.bundle.cluster_subset import nodes_in_trouble
from gpucheck.bundle.on_fail import EVIDENCE_SECONDS, write_cluster_bundle
from gpucheck.launch.cluster import wire
from gpucheck.node.request import Request
from gpucheck.report.model import ClusterReport
from gpucheck.schedulers.slurm.allocation import Allocation
from gpucheck.schedulers.slurm.requeue import ONLY_WARNINGS, requeue
from gpucheck.schedulers.slurm.steps import launching


def fetch_evidence(report: ClusterReport, allocation: Allocation, request: Request) -> dict[str, Case]:
    """A step for each node, so that one which has frozen since costs no other its evidence."""
    words = ["evidence", f"--timeout={EVIDENCE_SECONDS * 0.8}", *request.arguments()]
    answering = [node for node in nodes_in_trouble(report) if report.nodes[node].findings]
    with launching(allocation) as launcher:
        tasks = [launcher.start([node], words)[node] for node in answering]
        launcher.wait(clock.now() + EVIDENCE_SECONDS, lambda: all(task.is_lost for task in tasks))
    found = {}
    for task in (task for task in tasks if task.messages):
        with contextlib.suppress(ValueError):
            found[task.node] = wire.message_in(task.messages[0], Case)
    return found


def write_bundle(report: ClusterReport, allocation: Allocation, request: Request, folder: str) -> str:
    return f"wrote {write_cluster_bundle(report, fetch_evidence(report, allocation, request), folder)}"


def move_job(report: ClusterReport, limit: int) -> str:
    """Only if leaving out the bad nodes leaves out every failure."""
    found = [(name, one) for name, node in report.nodes.items() for one in node.findings]
    found += [(one.subject or "", one) for one in report.findings]
    elsewhere = [one for node, one in found if one.status == "fail" and node not in report.exclude]
    if any(one.owner != "site" for one in elsewhere):
        return "the job was not requeued: the fault would follow it to other nodes"
    if all(one.status != "fail" for _, one in found):
        return f"the job was not requeued: {ONLY_WARNINGS}"
    if not report.exclude:
        return "the job was not requeued: no failure could be laid to one node"
    return requeue(report.exclude, limit)
