"""A log's diagnosis for a terminal: the root cause first."""

from gpucheck.report.digest import OWNERS
from gpucheck.report.model import LogFinding, LogReport
from gpucheck.report.text import BOLD, COMMAND, DIM, MARKS, VERDICT_LOOKS, Page, Style
from gpucheck.wording import count

CONFIRM = "gpucheck --only "


def place(finding: LogFinding) -> list[str]:
    file = "standard input" if finding.file == "-" else finding.file
    parts = (
        file and file + (f":{finding.line}" if finding.line else ""),
        finding.rank is not None and f"rank {finding.rank}",
        finding.node and f"node {finding.node}",
        finding.count > 1 and f"{finding.count:,} times",
    )
    return [str(part) for part in parts if part]


def label(report: LogReport, finding: LogFinding) -> str:
    if finding.status == "unknown":
        return "Unrecognised error"
    return "Warning" if finding.status == "warn" else "Root cause" if finding is report.findings[0] else "Also failed"


def closing(report: LogReport) -> list[str]:
    first = report.findings[0] if report.findings else None
    if first and first.status == "fail":
        whose = "probably " * bool(first.alternatives) + OWNERS.get(first.owner or "", "")
        return [f"{first.id}: {whose}", *report.notes]
    return ["no known GPU problem was found"] * bool(first and first.status == "unknown") + report.notes


def add_problem(page: Page, report: LogReport, finding: LogFinding) -> None:
    heading = filter(None, (f"{label(report, finding)}: {finding.id}", OWNERS.get(finding.owner or "")))
    page.gap()
    page.add(page.separator.join(heading), 2, page.mark(finding.status) + " ", BOLD)
    page.add(finding.summary, 2)
    page.add(page.separator.join(place(finding)), 2, colour=DIM)
    for line in finding.evidence:
        page.add(line, 4, "  " + page.paint(">" if line in finding.quote else "-", DIM) + " ")
    if finding.frame:
        page.add(f"Your code: {finding.frame}", 2)
    if finding.fix:
        page.add(finding.fix, 2)
    for command in finding.commands:
        if command.startswith(CONFIRM):
            page.add("To confirm, on the job's node and in its environment:", 2)
        page.lines.append("    " + page.paint(page.clean(command), COMMAND))
    if finding.alternatives:
        page.add("The log also allows:", 2)
    for alternative in finding.alternatives:
        page.add(alternative, 4, "  - ")


def add_list(page: Page, title: str, findings: list[LogFinding], with_summary: bool) -> None:
    if findings:
        page.gap()
        page.add(title, colour=BOLD)
    for finding in findings:
        text = finding.summary if with_summary else " ".join(finding.quote)
        short = text if with_summary or page.style.verbosity > 0 or len(text) <= 150 else text[:147] + "..."
        page.add(f"{short} ({', '.join(place(finding))})", 4, f"  {page.mark(finding.status)} ", DIM)


def render(report: LogReport, style: Style) -> str:
    page = Page(style)
    if style.verbosity >= 0:
        read = f"{count(len(report.files), 'file')}, {sum(file.lines for file in report.files):,} lines"
        page.add(
            page.separator.join(
                filter(None, (f"gpucheck {report.gpucheck}", report.job and f"job {report.job}", read))
            ),
            colour=BOLD,
        )
    for finding in report.findings:
        if finding.status not in ("pass", "skip"):
            add_problem(page, report, finding)
    if style.verbosity >= 0:
        add_list(
            page, "Only consequences:", [one for one in report.findings if one.status == "skip"], with_summary=False
        )
        add_list(page, "Harmless:", [one for one in report.findings if one.status == "pass"], with_summary=True)
    page.gap()
    word = page.paint(report.verdict.upper(), f"{BOLD};{MARKS[VERDICT_LOOKS[report.verdict]][2]}")
    page.lines.append(f"{word}  {page.clean(page.separator.join(closing(report)))}")
    return "\n".join(page.lines) + "\n"
