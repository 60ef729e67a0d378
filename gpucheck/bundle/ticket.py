"""Words ticket.md. It is Markdown that reads well as plain text: no tables, and quotations are indented."""

import re

from gpucheck import hostlist
from gpucheck.bundle.case import Case, Problem, problems_of
from gpucheck.bundle.recorded import facts_of
from gpucheck.bundle.reproduce import Script
from gpucheck.domains.catalogue import CHECKS
from gpucheck.report import cluster_digest, digest
from gpucheck.report.log_text import CONFIRM, place
from gpucheck.report.markdown import escape
from gpucheck.report.model import LogFinding
from gpucheck.wording import count, harmless, listed, quote

MOST_NODES, MOST_PROBLEMS, MOST_EVIDENCE, LONGEST_SUBJECT = 8, 5, 16, 110
WHOSE = {"site": "the node or the cluster", "environment": "my environment or job request", "code": "my code or data"}
# They describe one allocation or one rank, and would mislead in another.
NOT_TO_COPY = re.compile(r"\w+_VISIBLE_DEVICES|LOADEDMODULES|MASTER_\w+|RANK|TORCHELASTIC_RUN_ID|SLURM_\w+")


def verbatim(lines: list[str]) -> list[str]:
    return [*(f"    {harmless(part)}" for line in lines for part in line.split("\n")), ""] if lines else []


def paragraph(*sentences: str | None) -> list[str]:
    text = " ".join(filter(None, sentences))
    return [escape(text), ""] if text else []


def bullets(items: list[str]) -> list[str]:
    return [*(f"- {escape(item)}" for item in items), ""]


def node_names(nodes: list[str]) -> str:
    more = len(nodes) - MOST_NODES
    return ", ".join(nodes[:MOST_NODES]) + (f" and {more} more" if more > 0 else "")


def whereabouts(case: Case, problem: Problem | None) -> str | None:
    """A log line without a host could be from any of the job's nodes."""
    finding = problem and problem.finding
    if case.cluster and not isinstance(finding, LogFinding):
        return node_names(problem.nodes if problem and problem.nodes else case.nodes)
    if isinstance(finding, LogFinding) and not finding.node and len(case.nodes) > 1:
        return f"one of {node_names(case.nodes)}"
    if isinstance(finding, LogFinding) and finding.node:
        return finding.node
    checked = case.report.host if case.report and finding and not isinstance(finding, LogFinding) else None
    return checked or next(iter(case.nodes), None)


def elsewhere(case: Case) -> str:
    """Marks what was checked on another node than the one that the ticket is about."""
    host = case.report.host if case.report else None
    if case.cluster:
        return f" (on {host})"
    return f" (on {host})" if host and case.nodes and hostlist.short(host) != hostlist.short(case.nodes[0]) else ""


def subject(case: Case) -> str:
    lead = next(iter(problems_of(case)), None)
    if lead is None:
        what = f"job ended as {case.job.state}" if case.job and case.job.state else "GPU job, no fault found"
    elif isinstance(lead.finding, LogFinding) and lead.finding.status == "unknown" and lead.evidence:
        what = lead.evidence[0]
    else:
        what = re.split(r"(?<=\.) (?=[A-Z])", lead.finding.summary)[0].rstrip(".")
    what = what if len(what) <= LONGEST_SUBJECT else what[:LONGEST_SUBJECT].rsplit(" ", 1)[0] + " ..."
    where = ", ".join(filter(None, (whereabouts(case, lead), case.job_id and f"job {case.job_id}")))
    return harmless(f"{where}: {what}" if where else what)


def particulars(case: Case, problems: list[Problem]) -> list[str]:
    job, report, facts = case.job, case.report, facts_of(case.report)
    about_job = (job.name, job.partition and f"partition {job.partition}", job.state) if job else ()
    python = report.python if report else None
    checked = count(len(case.cluster_nodes), "node") if case.cluster else report and report.host
    fields = {
        "Node": node_names(case.nodes) or "not known (fill in the node, the job id and the time of the failure)",
        "Job": case.job_id and ", ".join(filter(None, (case.job_id, *about_job))),
        "User": (job and job.user) or case.user,
        "Job ran": job and job.started and f"{job.started} to {job.ended or 'now'} (cluster time)",
        "Checked": report and f"{report.started} on {checked}",
        "Written": not case.live and case.created,
        "Driver": facts and (facts.nvml.driver_version.value or getattr(facts.system.node.value, "module_version", "")),
        "Python": python and python.path + (f" ({python.version})" if python.version else ""),
    }
    items = [f"{name}: {value}" for name, value in fields.items() if value]
    affected = {uuid for problem in problems for uuid in problem.subjects}
    for board in case.boards:
        serial = f"serial {board.serial}" if board.serial else "serial not known"
        on = f" (on {board.node})" if board.node else elsewhere(case)
        items.append(f"GPU{on}: {board.name}, {board.uuid}, {serial}" + " (affected)" * (board.uuid in affected))
    return bullets(items if case.boards else [*items, "GPU: no UUID or serial could be read"])


def symptom(case: Case, problem: Problem) -> list[str]:
    finding, quoted = problem.finding, verbatim(problem.evidence[:MOST_EVIDENCE])
    if isinstance(finding, LogFinding):
        raised = [*paragraph("It came from:"), *verbatim([finding.frame])] if finding.frame else []
        return [*paragraph(f"My job's log has this ({', '.join(place(finding))}):"), *quoted, *raised]
    title = f' ("{CHECKS[finding.id].title}")' if finding.id in CHECKS else ""
    outcome = {"fail": "failed", "unknown": "got no answer"}.get(finding.status, "gave a warning")
    on = f" on {node_names(problem.subjects) if problem.nodes else listed(problem.subjects)}" * bool(problem.subjects)
    on += f" {'of' if on else 'on'} {node_names(problem.nodes)}" if problem.nodes else ""
    return [*paragraph(f"The check {finding.id}{title} {outcome}{on}{':' if quoted else '.'}"), *quoted]


def what_happened(case: Case, problems: list[Problem]) -> list[str]:
    job = case.job
    lines = paragraph(f"Slurm says {job.state}, exit code {job.exit_code}.") if job and job.ended else []
    lines += [line for problem in problems for line in symptom(case, problem)]
    return lines if problems else [*lines, "(Describe here what you ran, what you expected and what you saw.)", ""]


def diagnosis(case: Case, problems: list[Problem]) -> list[str]:
    lines = [] if problems else paragraph("gpucheck found no fault.")
    for problem in problems:
        finding = problem.finding
        whose = finding.owner and f"This {'probably ' * problem.uncertain}lies with {WHOSE[finding.owner]}."
        lines += paragraph(f"{finding.id}:", finding.summary, whose)
        if isinstance(finding, LogFinding) and finding.alternatives:
            lines += [*paragraph("The log also allows:"), *bullets(finding.alternatives)]
    return lines + paragraph(*case.notes)


def how_to_reproduce(case: Case, script: Script, problems: list[Problem]) -> list[str]:
    if problems and problems[0].finding.group == cluster_digest.CROSS_NODE:
        on = node_names(problems[0].nodes) + " and a healthy node" if problems[0].nodes else "the same nodes"
        return [*paragraph(f"In a job on {on}:"), *verbatim(["gpucheck cluster"])]
    facts, python = facts_of(case.report), case.report.python if case.report else None
    variables = facts.job.variables if facts else {}
    masked = script.check_id in ("cuda.init", "cuda.visible")
    copied = {k: v for k, v in variables.items() if not NOT_TO_COPY.fullmatch(k) or (masked and "VISIBLE" in k)}
    modules = list(filter(None, variables.get("LOADEDMODULES", "").split(":")))
    commands = [f"module load {' '.join(map(quote, modules))}"] if modules else []
    commands += [f"export {name}={quote(value)}" for name, value in copied.items() if re.fullmatch(r"[A-Z_]+", name)]
    commands.append(f"{quote(python.path) if python else 'python3'} reproduce.py")
    where = f"In a job on {case.nodes[0] if case.nodes else 'the node'}, in the unpacked bundle"
    if script.seen_failing:
        return [*paragraph(f"{where} (it needs {script.needs}, and no gpucheck):"), *verbatim(commands)]
    has_script = any(one.name == "batch-script.sh" for one in case.attachments)
    again = "Submit the attached batch-script.sh again." if has_script else "Run the job again."
    if not case.nodes:
        return paragraph(again)
    probe = f"{where}, this tries gpucheck's {script.check_id} probe, which has not been seen to fail there:"
    return [*paragraph(again, probe), *verbatim(commands)]


def ruled_out(case: Case) -> list[str]:
    items = []
    if cluster := case.whole_cluster:
        healthy = [node for node, status in cluster_digest.node_statuses(cluster).items() if status == "pass"]
        items += [f"every check passes on {node_names(healthy)}"] if healthy else []
        items += [line for status, line in cluster_digest.overview(cluster) if status == "pass"]
    if case.report:
        findings = case.report.findings
        items += [
            f"{one.groups[0]}{elsewhere(case)}: {one.text}"
            for one in digest.group_lines(case.report)
            if one.status == "pass"
        ]
        for check_id in dict.fromkeys(one.id for one in findings if one.status == "fail" and one.subject):
            if good := [one.subject or "" for one in findings if one.id == check_id and one.status == "pass"]:
                items.append(f"{check_id} passes on {listed(good)}")
    lines = bullets(items) if items else []
    logged = case.diagnosis.findings if case.diagnosis else []
    for status, title in (("skip", "In the log, but only a consequence:"), ("pass", "In the log, but harmless:")):
        if quotes := [one.quote[0] for one in logged if one.status == status and one.quote and one.line]:
            lines += [*paragraph(title), *verbatim(quotes[:MOST_PROBLEMS])]
    return lines or paragraph("Nothing yet.")


def request(case: Case, problems: list[Problem]) -> list[str]:
    node, lines = case.nodes[0] if case.nodes else "the node", []
    for problem in (problem for problem in problems if problem.finding.owner == "site"):
        finding, on = problem.finding, whereabouts(case, problem) or node
        # A fix speaks to the user, and most say what to ask of staff.
        if asked := re.search(r"\b[Aa]sk (?:cluster )?staff to (.+?)(?:\.(?: |$)|$)", finding.fix or ""):
            lines += paragraph(f"On {on}, please {asked[1]}.")
        else:
            lines += paragraph(f"On {on}, please look into this: {finding.summary}")
            if hints := [command for command in finding.commands if not command.startswith(CONFIRM)]:
                lines += [*paragraph("This may help:"), *verbatim(hints)]
    lead = problems[0].finding if problems else None
    if lead and lead.owner in ("code", "environment"):
        opening = f"The main problem seems to lie with {WHOSE[lead.owner]}, so nothing on the node needs repair for it."
        lines += paragraph(opening, "I would welcome help with this advice:", lead.fix) + verbatim(lead.commands)
    return lines or paragraph(f"Please check whether anything was wrong on {node} at that time.")


def write_ticket(case: Case, script: Script, members: list[str]) -> str:
    problems = problems_of(case)[:MOST_PROBLEMS]
    sections = {
        "What happened": what_happened(case, problems),
        "Diagnosis": diagnosis(case, problems),
        "How to reproduce it": how_to_reproduce(case, script, problems),
        "What was ruled out": ruled_out(case),
        "What I ask of you": request(case, problems),
        "Attached": paragraph(f"{', '.join(members)}. The manifest also lists what could not be had."),
    }
    address = [f"To: {escape(case.support)}", ""] if case.support else []
    lines = [f"Subject: {escape(subject(case))}", "", *address, *particulars(case, problems)]
    for title, body in sections.items():
        lines += [f"## {title}", "", *body]
    return "\n".join(lines)
