"""A log's diagnosis for a ticket or a chat."""

from gpucheck.report.digest import OWNERS
from gpucheck.report.log_text import closing, label, place
from gpucheck.report.markdown import escape, fenced
from gpucheck.report.model import LogReport


def render(report: LogReport) -> str:
    lines = [f"**{report.verdict.upper()}**: {escape('; '.join(closing(report)))}", ""]
    for finding in report.findings:
        where = escape(", ".join(place(finding)))
        if finding.status in ("pass", "skip"):
            kind = "Harmless" if finding.status == "pass" else "Only a consequence"
            lines += [f"- {kind}: {escape(finding.summary)} ({where})", ""]
            continue
        heading = ", ".join(filter(None, (f"{label(report, finding)}: {finding.id}", OWNERS.get(finding.owner or ""))))
        lines += [
            f"## {escape(heading)}",
            "",
            f"{escape(finding.summary)} ({where})",
            "",
            *fenced(finding.evidence, "text"),
        ]
        lines += [f"Your code: {escape(finding.frame)}", ""] if finding.frame else []
        lines += [escape(finding.fix), ""] if finding.fix else []
        lines += fenced(finding.commands, "sh")
        if finding.alternatives:
            lines += ["The log also allows:", "", *(f"- {escape(text)}" for text in finding.alternatives), ""]
    return "\n".join(lines)
