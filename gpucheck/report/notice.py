"""The report as one line, for the top of a job's log when nothing failed."""

from gpucheck.report import digest
from gpucheck.report.model import Report


def one_line(report: Report) -> str:
    tally, *closing = digest.closing(report)
    if troubled := dict.fromkeys(one.id for one in report.findings if one.is_problem):
        tally += f" ({', '.join(troubled)})"
    return " | ".join([f"{report.verdict.upper()}  {tally}", *closing, *digest.title(report)[1:]])
