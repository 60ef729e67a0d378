"""Shows a difference in a terminal, or as Markdown."""

from itertools import groupby

from gpucheck.diff.compare import Difference
from gpucheck.report.markdown import escape
from gpucheck.report.text import BOLD, DIM, Page, Style
from gpucheck.wording import count

LONGEST_PAIR = 70


def value(text: str | None) -> str:
    return "(absent)" if text is None else text or "(empty)"


def closing(difference: Difference) -> str:
    return f"{count(len(difference.changes), 'difference')}." if difference.changes else "No differences."


def as_text(difference: Difference, style: Style) -> str:
    page = Page(style)
    page.add(difference.a, 3, "A: ")
    page.add(difference.b, 3, "B: ")
    for section, changes in groupby(difference.changes, lambda change: change.section):
        page.gap()
        page.add(section, colour=BOLD)
        for change in changes:
            a, b = value(change.a), value(change.b)
            if len(a + b) <= LONGEST_PAIR:
                page.add(f"{change.name}: {a} {'→' if style.unicode else '->'} {b}", 4, "  ")
            else:
                page.add(f"{change.name}:", 2)
                if not change.detail or style.verbosity > 0:
                    page.add(a, 7, "    A: ")
                    page.add(b, 7, "    B: ")
            if change.detail:
                page.add(change.detail, 4, colour=DIM)
    page.gap()
    for note in difference.notes:
        page.add(note, colour=DIM)
    page.add(closing(difference), colour=BOLD)
    return "\n".join(page.lines) + "\n"


def as_markdown(difference: Difference) -> str:
    lines = [f"- A: {escape(difference.a)}", f"- B: {escape(difference.b)}", ""]
    if difference.changes:
        lines += ["| Section | Name | A | B | Detail |", "|---|---|---|---|---|"]
        for change in difference.changes:
            cells = (change.section, change.name, value(change.a), value(change.b), change.detail or "")
            lines.append(f"| {' | '.join(map(escape, cells))} |")
        lines.append("")
    return "\n".join([*lines, escape(" ".join([closing(difference), *difference.notes])), ""])
