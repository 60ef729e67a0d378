"""One check of all the job's nodes, from options to report."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone

from msgspec.structs import replace

from gpucheck import clock
from gpucheck.domains.cluster import traffic
from gpucheck.domains.cluster import unreachable as answers
from gpucheck.domains.cluster.comparison import compare
from gpucheck.domains.cluster.findings import ALL_REDUCE, skipped
from gpucheck.domains.cluster.traits import Traits, traits_of
from gpucheck.domains.policy import Policy
from gpucheck.launch.cluster.choice import Choice
from gpucheck.launch.cluster.exchange import Exchange, Outcome
from gpucheck.launch.cluster.fan_out import FanOut
from gpucheck.launch.cluster.merge import merge, unanswered
from gpucheck.node.request import Request
from gpucheck.report.model import ClusterReport, Finding, NodeReport
from gpucheck.schedulers.slurm.allocation import was_suspended
from gpucheck.schedulers.slurm.srun import RemoteTask
from gpucheck.schedulers.slurm.steps import StepRunner

WRAP_UP = 4.0  # seconds of the timeout kept for ending the steps and reporting
CHECKS_SHARE = 0.75  # of the timeout, where an all-reduce may follow
INTERFACE_CHECKS = ("network.interfaces", "rpc.interfaces")
SETUP = ("cluster.python", "cluster.torch", "cluster.nccl", "cluster.nccl_variables")


def no_report_from(tries: Sequence[RemoteTask]) -> answers.NoReport:
    last = tries[-1]
    ended = next((task for task in reversed(tries) if task.status is not None), last)
    gave_up = last.step.ended and len(last.step.tasks) == 1
    return answers.NoReport(
        started=any(task.started for task in tries),
        ran=any(task.last_beat for task in tries),
        seconds=max(task.quiet_seconds for task in tries) if not last.started else last.quiet_seconds,
        launch_error=next((one.launch_error for one in reversed(tries) if one.launch_error and not last.started), None),
        usage_error=ended.usage_error,
        status=ended.status,
        log=tuple(ended.log),
        launcher_log=tuple(last.step.log) if gave_up else (),
    )


def all_reduce_members(
    reports: Mapping[str, NodeReport], traits: Mapping[str, Traits], differences: list[Finding]
) -> list[str] | Finding:
    """The nodes that have not failed already, or why there are no two. One would only break it for the others."""
    # Where no node has torch, they can still try to connect.
    candidates = [node for node, one in traits.items() if one.has_torch] or list(traits)
    # The sum goes over GPUs where the job has any, and a heterogeneous job may have nodes without.
    candidates = [node for node in candidates if traits[node].needs_gpus] or candidates
    failures = [(one.subject, one.id) for one in differences if one.status == "fail"]
    for node, report in reports.items():
        broken = (one for one in report.findings if one.status in ("fail", "unknown"))
        failures += [(node, one.id) for one in broken if one.status == "fail" or one.group in ("cuda", "torch")]
    unfit = {node for node, _ in failures}
    members = [] if None in unfit else [node for node in candidates if node not in unfit]
    if len(members) > 1:
        return members
    if failures:
        return skipped(ALL_REDUCE, f"Not tried: see {failures[0][1]}.", failures[0][1])
    return skipped(ALL_REDUCE, "Not tried: it needs two nodes that answer.")


def with_known_cause(finding: Finding, reports: Mapping[str, NodeReport]) -> Finding:
    """A wrong interface only warns on its own node, and is the likeliest reason why no all-reduce works."""
    if (finding.id, finding.status, finding.owner, finding.subject) != (ALL_REDUCE, "fail", "environment", None):
        return finding
    warnings = (one for report in reports.values() for one in report.findings if one.status == "warn")
    cause = next((one for one in warnings if one.id in INTERFACE_CHECKS), None)
    if cause is None:
        return finding
    return replace(finding, summary=f"The all-reduce fails: see {cause.id}.", fix=cause.fix, commands=cause.commands)


def advised(finding: Finding, policy: Policy) -> Finding:
    advice = policy.advice_on(finding.id, finding.status)
    return replace(finding, fix=advice.fix, commands=advice.commands) if advice else finding


def check_cluster(launcher: StepRunner, request: Request, choice: Choice, deadline: float) -> ClusterReport:
    allocation, began = launcher.allocation, clock.now()
    started = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    seconds = max(deadline - began - WRAP_UP, (deadline - began) / 2)
    why_not = choice.why_no_all_reduce(request) or ("The job has one node." if len(allocation.nodes) < 2 else None)
    fan_out = FanOut(launcher, request.arguments(), began + seconds * (1 if why_not else CHECKS_SHARE))
    fan_out.run(leave_silent=True)

    traits = {node: traits_of(fan_out.reports[node]) for node in allocation.nodes if node in fan_out.reports}
    differences = list(choice.apply(compare(traits, {})))
    members = skipped(ALL_REDUCE, why_not) if why_not else all_reduce_members(fan_out.reports, traits, differences)
    outcome: Outcome | None = None
    if isinstance(members, list):
        backend = "gloo" if request.gpus == 0 else "nccl"
        outcome = Exchange(launcher, request.arguments(), backend, began + seconds).run(members)
    fan_out.deadline = began + seconds
    fan_out.run(leave_silent=False)
    launcher.wait_for_aborts(began + seconds)

    reports = fan_out.reports
    traits = {node: traits.get(node) or traits_of(reports[node]) for node in allocation.nodes if node in reports}
    silent = {node: no_report_from(tries) for node, tries in fan_out.tries.items() if node not in reports}
    setting = answers.Setting(
        reports, len(allocation.nodes), allocation.here, allocation.in_container, fan_out.patience
    )
    findings = [*answers.judge(silent, setting)]
    if any(one.owner == "site" for one in findings) and was_suspended(allocation):
        findings = [answers.after_suspension(one) for one in findings]
    if not allocation.complete:
        findings.append(answers.UNKNOWN_NODES)
    findings += compare(traits, fan_out.clocks)
    odd_setup = {one.subject for one in findings if one.id in SETUP and one.subject}
    findings += traffic.judge(outcome, traits, len(allocation.nodes), odd_setup) if outcome else []
    findings += [members] if isinstance(members, Finding) else []
    findings = [with_known_cause(one, reports) for one in findings]
    nodes = reports | {node: unanswered(node, started) for node in silent}
    report = merge(nodes, [advised(one, request.policy) for one in choice.apply(findings)], request.strict)
    report.notes += allocation.notes
    if report.verdict != "fail" and choice.none_ran(report.findings):
        report.verdict = "undecided"
        report.notes.append("the checks that --only names could not be tried")
    return replace(
        report,
        started=started,
        seconds=round(clock.now() - began, 2),
        job=allocation.job,
        support=request.policy.support or report.support,
        allreduce=traffic.traffic_of(outcome) if outcome else None,
    )
