"""Says why a node gave no report, and whether that is certain to be the node's fault."""

import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from gpucheck.domains.cluster.findings import ANSWER, passed, problem
from gpucheck.errors import BadInterpreter, UsageError
from gpucheck.report.model import Finding
from gpucheck.schedulers import DEFAULT_SCHEDULER, option_hint
from gpucheck.schedulers.interface import LaunchError, Scheduler
from gpucheck.wording import count, quote

LEAST_SILENCE = 10.0  # Slurm's own MessageTimeout
NOT_FOUND = (126, 127)
LOOK_AT_IT = "Use other nodes, and ask cluster staff to look into the node."
LONGER = "A slow prolog, image or file system can cause this. Run again with a longer --timeout."
UNKNOWN_NODES = Finding(
    id=ANSWER,
    status="unknown",
    summary="This is one step of the job, and the scheduler did not say which other nodes the job has.",
    fix="Run `gpucheck cluster` in the batch script itself, or in the shell that holds the allocation.",
)


@dataclass(frozen=True)
class NoReport:
    """What was seen of a node that gave no report, over all its tries."""

    started: bool = False
    ran: bool = False  # gpucheck itself, and not just the shell before it
    seconds: float = 0.0  # without a sign of life
    launch_error: LaunchError | None = None
    usage_error: UsageError | None = None  # why gpucheck refused to run there
    status: int | None = None
    log: tuple[str, ...] = ()
    launcher_log: tuple[str, ...] = ()  # of a step that ended, with this node alone in it


@dataclass(frozen=True)
class Setting:
    answered: Collection[str]
    nodes: int
    here: str | None = None
    in_container: bool = False
    patience: float = 0.0  # what a start may take, going by the other nodes
    scheduler: Scheduler = DEFAULT_SCHEDULER

    @property
    def most_answered(self) -> bool:
        return 2 * len(self.answered) > self.nodes


def not_installed(node: str, seen: NoReport, setting: Setting) -> Finding:
    if setting.in_container:
        folders = [one for one in dict.fromkeys((sys.prefix, sys.base_prefix)) if one not in ("/usr", "/usr/local")]
        mounts = ",".join(f"{folder}:{folder}" for folder in folders)
        fix = "Install gpucheck in the image" + (
            f", or add {quote(f'--container-mounts={mounts}')} to --srun-args." if mounts else "."
        )
        return problem(ANSWER, "unknown", None, node, "gpucheck does not start in the container.", fix, seen.log[-3:])
    fix = "Install gpucheck where every node can read it. If it is there, ask cluster staff to check the node's mounts."
    summary = f"The node is half-installed: gpucheck does not start there from {sys.prefix}."
    return problem(ANSWER, "unknown", None, node, summary, fix, seen.log[-3:])


def after_exit(node: str, seen: NoReport, setting: Setting) -> Finding:
    if isinstance(seen.usage_error, BadInterpreter):
        summary = f"The job's Python cannot be started there: {seen.usage_error}"
        if setting.most_answered:
            fix = "Most nodes have it. Use other nodes, and ask cluster staff to check this one's mounts and image."
            return problem(ANSWER, "fail", "site", node, summary, fix)
        return problem(ANSWER, "fail", "environment", node, summary, "Keep it on a file system that every node mounts.")
    if seen.status == UsageError.status and (why := seen.usage_error or "".join(seen.log[-1:])):
        fix = "Use one release of gpucheck, and keep the files that its options name where every node can read them."
        return problem(ANSWER, "unknown", None, node, f"gpucheck refused to run there: {why}", fix)
    if seen.status in NOT_FOUND or not seen.ran:
        return not_installed(node, seen, setting)
    how = option_hint("memory")
    fix = f"If it was killed, request more memory{how}. Otherwise run gpucheck alone on that node to see why."
    summary = f"gpucheck ended there with status {seen.status}, and no report."
    return problem(ANSWER, "unknown", None, node, summary, fix, seen.log[-3:])


def explain(node: str, seen: NoReport, setting: Setting) -> Finding:
    if seen.status is not None:
        return after_exit(node, seen, setting)
    scheduler, launcher = setting.scheduler.title, setting.scheduler.launcher
    if seen.launch_error:
        summary = {
            "unreachable": f"The node is unreachable: {launcher} cannot connect to it.",
            "frozen": f"The node is frozen: it takes {launcher}'s request, and never answers.",
            "other": f"{scheduler} cannot start a task on the node.",
        }[seen.launch_error.kind]
        evidence = [f"{launcher}: {seen.launch_error.message}"]
        if setting.answered:
            return problem(ANSWER, "fail", "site", node, summary, LOOK_AT_IT, evidence)
        fix = f"No node answered, so the fault may be on this side. Try `{launcher} hostname`, and tell cluster staff."
        return problem(ANSWER, "unknown", None, node, summary, fix, evidence)
    if seen.launcher_log and not seen.ran:
        fix = f"Check --srun-args against what {launcher} said. If they are right, tell cluster staff."
        summary = f"{launcher} did not run gpucheck there."
        return problem(ANSWER, "unknown", None, node, summary, fix, seen.launcher_log[:3])
    evidence = [f"no sign of life for {seen.seconds:.0f} s"]
    is_long = bool(setting.answered) and seen.seconds >= LEAST_SILENCE
    if seen.ran and is_long:
        return problem(ANSWER, "fail", "site", node, "The node froze while it was being checked.", LOOK_AT_IT, evidence)
    if not seen.started:
        if is_long and seen.seconds >= setting.patience and not setting.in_container:
            summary = f"The node is frozen or unreachable: {scheduler} starts nothing on it."
            return problem(ANSWER, "fail", "site", node, summary, LOOK_AT_IT, evidence)
        summary = "The node started nothing within --timeout: it is frozen, unreachable or slow."
        return problem(ANSWER, "unknown", None, node, summary, LONGER, evidence)
    summary = "The node gave no report within --timeout." if seen.ran else "gpucheck was still starting at --timeout."
    return problem(ANSWER, "unknown", None, node, summary, LONGER, seen.log[-3:])


def after_suspension(finding: Finding) -> Finding:
    """Take back the blame for a node's silence, since Slurm itself had stopped the job."""
    if finding.owner != "site":
        return finding
    summary = "The node gave no report, but the job was suspended meanwhile."
    return problem(ANSWER, "unknown", None, finding.subject, summary, "Run again once it is resumed.", finding.evidence)


def refuse_bad_options(silent: Mapping[str, NoReport], launcher: str) -> None:
    """Raise UsageError if every node refused alike: that is about the command line, and not about a node."""
    first = next(iter(silent.values()))
    if first.usage_error and all(str(seen.usage_error) == str(first.usage_error) for seen in silent.values()):
        raise first.usage_error
    if all(seen.launcher_log and not (seen.started or seen.launch_error) for seen in silent.values()):
        raise UsageError(f"{launcher} started nothing: {first.launcher_log[0]}")


def judge(silent: Mapping[str, NoReport], setting: Setting) -> Iterator[Finding]:
    if not silent:
        yield passed(ANSWER, f"{count(len(setting.answered), 'node')} answered.")
        return
    if not setting.answered:
        refuse_bad_options(silent, setting.scheduler.launcher)
    findings = [explain(node, seen, setting) for node, seen in silent.items()]
    unreached = all(one.status == "fail" for one in findings) and not any(seen.started for seen in silent.values())
    is_frozen = any(seen.launch_error and seen.launch_error.kind != "unreachable" for seen in silent.values())
    if list(setting.answered) == [setting.here] and len(silent) > 1 and unreached and not is_frozen:
        summary = "The node is cut off: it runs the job's script, and reaches none of the job's other nodes."
        yield problem(ANSWER, "fail", "site", setting.here, summary, LOOK_AT_IT, findings[0].evidence)
        for node in silent:
            summary = f"Not checked, since {setting.here} cannot reach it."
            yield Finding(id=ANSWER, status="skip", subject=node, summary=summary, caused_by=ANSWER)
    else:
        yield from findings
