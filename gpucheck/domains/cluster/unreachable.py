"""Says why a node gave no report, and whether that is certain to be the node's fault."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from gpucheck.domains.cluster.findings import ANSWER, passed, problem
from gpucheck.errors import UsageError
from gpucheck.report.model import Finding
from gpucheck.wording import count, quote

LEAST_SILENCE = 10.0  # Slurm's own MessageTimeout
USAGE_STATUS, NOT_FOUND = 2, (126, 127)
NO_CONNECTION = re.compile(r"connection fail|No route|unreachable|refused|resolve", re.IGNORECASE)
NO_REPLY = re.compile(r"timed out", re.IGNORECASE)
LOOK_AT_IT = "Use other nodes, and ask cluster staff to look into the node."
LONGER = "A slow prolog, image or file system can cause this. Run again with a longer --timeout."
UNKNOWN_NODES = Finding(
    id=ANSWER,
    status="unknown",
    summary="This is one step of the job, and Slurm did not say which other nodes the job has.",
    fix="Run `gpucheck cluster` in the batch script itself, or in salloc's shell.",
)


@dataclass(frozen=True)
class Silence:
    """What was seen of a node that gave no report, over all its tries."""

    started: bool = False
    ran: bool = False  # gpucheck itself, and not just the shell before it
    seconds: float = 0.0  # without a sign of life
    refusal: str | None = None
    status: int | None = None
    said: tuple[str, ...] = ()
    srun_said: tuple[str, ...] = ()  # of a step that ended, with this node alone in it

    @property
    def complaint(self) -> str | None:
        """gpucheck's own refusal there, as of a --python that does not exist."""
        said = self.said[-1] if self.said and self.status == USAGE_STATUS else ""
        return said.removeprefix("gpucheck: ") if said.startswith("gpucheck: ") else None

    @property
    def is_unreachable(self) -> bool:
        return bool(self.refusal and NO_CONNECTION.search(self.refusal))


@dataclass(frozen=True)
class Setting:
    answered: Collection[str]
    nodes: int
    here: str | None = None
    in_container: bool = False
    patience: float = 0.0  # what a start may take, going by the other nodes

    @property
    def most_answered(self) -> bool:
        return 2 * len(self.answered) > self.nodes


def not_installed(node: str, seen: Silence, setting: Setting) -> Finding:
    if setting.in_container:
        folders = [one for one in dict.fromkeys((sys.prefix, sys.base_prefix)) if one not in ("/usr", "/usr/local")]
        mounts = ",".join(f"{folder}:{folder}" for folder in folders)
        fix = "Install gpucheck in the image" + (
            f", or add {quote(f'--container-mounts={mounts}')} to --srun-args." if mounts else "."
        )
        return problem(ANSWER, "unknown", None, node, "gpucheck does not start in the container.", fix, seen.said[-3:])
    fix = "Install gpucheck where every node can read it. If it is there, ask cluster staff to check the node's mounts."
    summary = f"The node is half-installed: gpucheck does not start there from {sys.prefix}."
    return problem(ANSWER, "unknown", None, node, summary, fix, seen.said[-3:])


def after_exit(node: str, seen: Silence, setting: Setting) -> Finding:
    if seen.complaint and seen.complaint.startswith(("--python", "--via")):
        summary = f"The job's Python cannot be started there: {seen.complaint}"
        if setting.most_answered:
            fix = "Most nodes have it. Use other nodes, and ask cluster staff to check this one's mounts and image."
            return problem(ANSWER, "fail", "site", node, summary, fix)
        return problem(ANSWER, "fail", "environment", node, summary, "Keep it on a file system that every node mounts.")
    if seen.complaint:
        fix = "Use one release of gpucheck, and keep the files that its options name where every node can read them."
        return problem(ANSWER, "unknown", None, node, f"gpucheck refused to run there: {seen.complaint}", fix)
    if seen.status in NOT_FOUND or not seen.ran:
        return not_installed(node, seen, setting)
    fix = "If it was killed, request more memory (--mem). Otherwise run gpucheck alone on that node to see why."
    summary = f"gpucheck ended there with status {seen.status}, and no report."
    return problem(ANSWER, "unknown", None, node, summary, fix, seen.said[-3:])


def explain(node: str, seen: Silence, setting: Setting) -> Finding:
    if seen.status is not None:
        return after_exit(node, seen, setting)
    if seen.refusal:
        if seen.is_unreachable:
            summary = "The node is unreachable: srun cannot connect to it."
        elif NO_REPLY.search(seen.refusal):
            summary = "The node is frozen: it takes srun's request, and never answers."
        else:
            summary = "Slurm cannot start a task on the node."
        evidence = [f"srun: {seen.refusal}"]
        if setting.answered:
            return problem(ANSWER, "fail", "site", node, summary, LOOK_AT_IT, evidence)
        fix = "No node answered, so the fault may be on this side. Try `srun hostname`, and tell cluster staff."
        return problem(ANSWER, "unknown", None, node, summary, fix, evidence)
    if seen.srun_said and not seen.ran:
        fix = "Check --srun-args against what srun said. If they are right, tell cluster staff."
        return problem(ANSWER, "unknown", None, node, "srun did not run gpucheck there.", fix, seen.srun_said[:3])
    evidence = [f"no sign of life for {seen.seconds:.0f} s"]
    is_long = bool(setting.answered) and seen.seconds >= LEAST_SILENCE
    if seen.ran and is_long:
        return problem(ANSWER, "fail", "site", node, "The node froze while it was being checked.", LOOK_AT_IT, evidence)
    if not seen.started:
        if is_long and seen.seconds >= setting.patience and not setting.in_container:
            summary = "The node is frozen or unreachable: Slurm starts nothing on it."
            return problem(ANSWER, "fail", "site", node, summary, LOOK_AT_IT, evidence)
        summary = "The node started nothing within --timeout: it is frozen, unreachable or slow."
        return problem(ANSWER, "unknown", None, node, summary, LONGER, evidence)
    summary = "The node gave no report within --timeout." if seen.ran else "gpucheck was still starting at --timeout."
    return problem(ANSWER, "unknown", None, node, summary, LONGER, seen.said[-3:])


def after_suspension(finding: Finding) -> Finding:
    """Take back the blame for a node's silence, since Slurm itself had stopped the job."""
    if finding.owner != "site":
        return finding
    summary = "The node gave no report, but the job was suspended meanwhile."
    return problem(ANSWER, "unknown", None, finding.subject, summary, "Run again once it is resumed.", finding.evidence)


def refuse_bad_options(silent: Mapping[str, Silence]) -> None:
    """What every node says alike is about the command line, and not about a node."""
    complaints = {seen.complaint for seen in silent.values()}
    if len(complaints) == 1 and (complaint := complaints.pop()):
        raise UsageError(complaint)
    if all(seen.srun_said and not (seen.started or seen.refusal) for seen in silent.values()):
        raise UsageError(f"srun started nothing: {next(iter(silent.values())).srun_said[0]}")


def judge(silent: Mapping[str, Silence], setting: Setting) -> Iterator[Finding]:
    if not silent:
        yield passed(ANSWER, f"{count(len(setting.answered), 'node')} answered.")
        return
    if not setting.answered:
        refuse_bad_options(silent)
    findings = [explain(node, seen, setting) for node, seen in silent.items()]
    unreached = all(one.status == "fail" for one in findings) and not any(seen.started for seen in silent.values())
    is_frozen = any(seen.refusal and not seen.is_unreachable for seen in silent.values())
    if list(setting.answered) == [setting.here] and len(silent) > 1 and unreached and not is_frozen:
        summary = "The node is cut off: it runs the job's script, and reaches none of the job's other nodes."
        yield problem(ANSWER, "fail", "site", setting.here, summary, LOOK_AT_IT, findings[0].evidence)
        for node in silent:
            summary = f"Not checked, since {setting.here} cannot reach it."
            yield Finding(id=ANSWER, status="skip", subject=node, summary=summary, caused_by=ANSWER)
    else:
        yield from findings
