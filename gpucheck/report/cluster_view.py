"""A cluster's report as text, Markdown or one line for monitoring."""

from gpucheck import hostlist
from gpucheck.report import cluster_digest as digest
from gpucheck.report import markdown, nagios
from gpucheck.report.markdown import escape
from gpucheck.report.model import ClusterReport
from gpucheck.report.text import BOLD, DIM, Page, Style, add_finding

USUAL_PROBLEMS, USUAL_ROWS = 20, 24
SHORT_NAMES = {"tensorflow": "tf", "libdevice": "libdev", "network": "net"}


def add_grid(page: Page, grid: digest.Grid) -> None:
    names = [page.clean(SHORT_NAMES.get(group, group)) for group in grid.groups]
    page.lines.append("  " + page.paint(" ".join([*names, "nodes"]), DIM))
    hidden = max(0, len(grid.rows) - USUAL_ROWS) if page.style.verbosity < 1 else 0
    for statuses, nodes in grid.rows[:1] + grid.rows[1 + hidden :]:
        marks = (page.mark(status) if status else " " for status in statuses)
        cells = (mark + " " * len(name) for mark, name in zip(marks, names, strict=True))
        page.lines.append("  " + "".join(cells) + page.clean(hostlist.fold(nodes)))
    if hidden:
        page.add(f"({hidden} more rows with -v)", 2, colour=DIM)


def as_text(report: ClusterReport, style: Style) -> str:
    page, problems = Page(style), digest.fold(report)
    if style.verbosity >= 0:
        page.add(page.separator.join(digest.title(report)), colour=BOLD)
        page.gap()
        add_grid(page, digest.grid(report))
        page.lines += [""] if (overview := digest.overview(report)) else []
        for status, line in overview:
            page.add(line, 4, f"  {page.mark(status)} ", DIM if status == "skip" else "")
    if style.verbosity > 0:
        page.gap()
        for shared in digest.fold(report, ("pass", "skip")):
            add_finding(page, shared.heading, shared.folded)
    hidden = max(0, len(problems) - USUAL_PROBLEMS) if style.verbosity < 1 else 0
    if hidden:
        page.gap()
        page.add(f"({hidden} more problems with -v)", colour=DIM)
    for shared in problems[hidden:]:
        page.gap()
        add_finding(page, shared.heading, shared.folded)
    if support := digest.support_line(report, problems):
        page.gap()
        page.add(support)
    page.gap()
    closing, exclusion = [digest.tally(report), f"{report.seconds:.1f} s", *report.notes], digest.exclusion(report)
    # In a log the last line is the whole verdict. A terminal would break it in the middle of what is to be copied.
    apart = style.terminal and len(f"{report.verdict}  {page.separator.join(closing + exclusion)}") > style.width
    shown = closing if apart else closing + exclusion
    page.lines.append(f"{page.verdict(report.verdict)}  {page.clean(page.separator.join(shown))}")
    if apart:
        page.lines += map(page.clean, exclusion)
    return "\n".join(page.lines) + "\n"


def as_markdown(report: ClusterReport, verbosity: int) -> str:
    closing = "; ".join([digest.tally(report), f"{report.seconds:.1f} s", *report.notes])
    lines = [f"# {escape(', '.join(digest.title(report)))}", "", f"**{report.verdict.upper()}**: {escape(closing)}", ""]
    if verbosity >= 0:
        grid = digest.grid(report)
        lines += [f"| Nodes | {' | '.join(map(escape, grid.groups))} |", "|---" * (len(grid.groups) + 1) + "|"]
        for statuses, nodes in grid.rows:
            lines.append(f"| {escape(hostlist.fold(nodes))} | {' | '.join(status or '' for status in statuses)} |")
        lines += ["", *(f"- {escape(line)}" for _, line in digest.overview(report)), ""]
    shown = digest.fold(report, ("fail", "unknown", "warn", *(("pass", "skip") if verbosity > 0 else ())))
    for shared in shown:
        lines += markdown.section(shared.heading, shared.folded)
    if support := digest.support_line(report, shown):
        lines += [escape(support), ""]
    return "\n".join(lines + markdown.fenced(digest.exclusion(report), "text"))


def as_nagios(report: ClusterReport) -> str:
    """Worded as a node's line is, with the nodes in place of the GPUs."""
    problems = digest.fold(report)
    problems.sort(key=lambda one: (digest.RANK[one.finding.status], one.finding.owner != "site"))
    parts = []
    for shared in problems:
        finding = shared.finding
        words = filter(None, (finding.owner, finding.status, finding.id, hostlist.fold(shared.nodes)))
        parts.append(f"{' '.join(words)}: {finding.summary.removesuffix('.')}")
    return nagios.line(report.verdict, parts or [digest.tally(report), *report.notes])
