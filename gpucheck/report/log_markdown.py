"""A log's diagnosis for a ticket or a chat."""

from gpucheck.report.log_text import closing, heading, place
from gpucheck.report.markdown import bullets, escape, fenced, paragraph, verdict_line
from gpucheck.report.model import LogReport


def render(report: LogReport) -> str:
    lines = verdict_line(report.verdict, closing(report))
    for finding in report.findings:
        summary = f"{escape(finding.summary)} ({escape(', '.join(place(finding)))})"
        if not finding.is_problem:
            lines += [f"- {'Harmless' if finding.status == 'pass' else 'Only a consequence'}: {summary}", ""]
            continue
        lines += [f"## {escape(', '.join(heading(report, finding)))}", "", summary, ""]
        lines += fenced(finding.evidence, "text") + paragraph(finding.frame and f"Your code: {finding.frame}")
        lines += paragraph(finding.fix) + fenced(finding.commands, "sh")
        if finding.alternatives:
            lines += paragraph("The log also allows:") + bullets(finding.alternatives)
    return "\n".join(lines)
