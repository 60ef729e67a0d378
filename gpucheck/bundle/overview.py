"""What a person is told about a bundle: on writing it, and on opening it."""

import json

import msgspec

from gpucheck.bundle.archive import TICKET, Manifest
from gpucheck.report.digest import OWNERS
from gpucheck.report.markdown import escape
from gpucheck.report.model import Finding, LogFinding
from gpucheck.report.text import BOLD, COMMAND, DIM, Page, Style
from gpucheck.wording import quote


def add_inventory(page: Page, manifest: Manifest) -> None:
    for note in manifest.notes:
        page.add(note)
    if page.style.verbosity > 0:
        for title, entries in (("Holds:", manifest.contents), ("Could not be had:", manifest.missing)):
            page.lines += [title] if entries else []
            for name, text in entries.items():
                page.add(f"{name}: {text}", 4, "  - ")
    elif manifest.missing and page.style.verbosity == 0:
        page.add(f"Could not be had (-v says why): {', '.join(manifest.missing)}", colour=DIM)


def after_writing(path: str, folder: str, manifest: Manifest, lead: Finding | None, style: Style) -> str:
    page = Page(style)
    page.lines.append(page.paint(page.clean(f"Wrote {path}"), BOLD))
    page.add(manifest.subject)
    add_inventory(page, manifest)
    page.gap()
    if lead and lead.owner in ("code", "environment"):
        page.add(f"Before you send it: the fault looks like {OWNERS[lead.owner]}, not the cluster.", colour=BOLD)
        page.add(lead.fix or lead.summary, 2)
        page.lines += ["    " + page.paint(page.clean(command), COMMAND) for command in lead.commands]
    elif lead and lead.owner == "site":
        uncertain = isinstance(lead, LogFinding) and bool(lead.alternatives)
        page.add(f"This is {'probably ' * uncertain}one for cluster staff.", colour=BOLD)
        if isinstance(lead, LogFinding) and lead.alternatives:
            page.add("First rule out the other causes that the ticket lists.")
        if isinstance(lead, LogFinding) and not lead.node:
            page.add("The log names no node: make sure that the ticket has the right one, or use --job.")
    else:
        page.add("gpucheck found no cause, so add what you saw to the ticket.", colour=BOLD)
    if style.verbosity >= 0:
        kept = "Secrets are removed and names replaced" if manifest.public else "Secrets are removed, names are not"
        page.add(f"{kept}. Look it over, attach it, and paste the ticket:")
        page.lines.append("    " + page.paint(f"tar -xzOf {quote(path)} {folder}/{TICKET}", COMMAND))
    return "\n".join(page.lines) + "\n"


def as_json(path: str, manifest: Manifest) -> str:
    return json.dumps({"path": path, **msgspec.to_builtins(manifest)}, indent=2) + "\n"


def as_text(manifest: Manifest, ticket: str | None, style: Style) -> str:
    page = Page(style)
    page.add(f"Bundle of {manifest.created}: {manifest.subject}", colour=BOLD)
    add_inventory(page, manifest)
    if ticket and style.verbosity > 0:
        page.lines += ["", *map(page.clean, ticket.splitlines())]
    return "\n".join(page.lines) + "\n"


def as_markdown(manifest: Manifest) -> str:
    paragraphs = [f"Bundle of {manifest.created}: {manifest.subject}", *manifest.notes]
    return "\n\n".join(map(escape, paragraphs)) + "\n"
