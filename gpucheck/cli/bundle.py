"""`gpucheck bundle`: write a support ticket and its evidence into one file."""

import os
import sys
from typing import Annotated

import typer

from gpucheck.cli import options
from gpucheck.cli.checking import validated
from gpucheck.errors import UsageError

PANEL = "The bundle"
EVIDENCE_SHARE, EVIDENCE_SECONDS = 0.25, 40.0  # of the timeout, and at most

Logs = Annotated[
    list[str] | None,
    typer.Option("--log", metavar="FILE", help="A job's log, or a folder of them.", rich_help_panel=PANEL),
]
Job = Annotated[
    str | None,
    typer.Option("--job", metavar="ID", help="Describe this Slurm job, not this machine.", rich_help_panel=PANEL),
]
From = Annotated[
    str | None,
    typer.Option("--from", metavar="REPORT", help="Use a saved report, and check nothing.", rich_help_panel=PANEL),
]
Public = Annotated[bool, options.flag("public", PANEL, "Also replace users, hosts, addresses, homes and serials.")]
Destination = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="FILE", help="Default: gpucheck-NODE-TIME.tar.gz.", rich_help_panel=PANEL),
]


def default_folder() -> str:
    """A read-only working directory must not cost the bundle."""
    folders = ("", os.path.expanduser("~"), os.environ.get("TMPDIR", "/tmp"))
    return next((folder for folder in folders if os.access(folder or ".", os.W_OK)), "")


def bundle(
    context: typer.Context,
    logs: Logs = None,
    job: Job = None,
    saved: From = None,
    public: Public = False,
    destination: Destination = None,
    python: options.Python = None,
    gpus: options.Gpus = None,
    only: options.Only = None,
    skip: options.Skip = None,
    require: options.Require = None,
    strict: options.Strict = False,
    deep: options.Deep = False,
    timeout: options.Timeout = 300,
    output_format: options.OutputFormat = options.Format.text,
    as_json: options.Json = False,
    save: options.Save = None,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Write a support ticket and its evidence into one .tar.gz, without secrets.

    Best run inside a job on the broken node. Later, on a login node, use --job or --from. Exits 0 once it is written.
    """
    selection = validated(only, skip, require, deep, timeout, save)
    chosen = options.chosen_format(context, output_format, as_json)
    verbosity = options.verbosity(context, quiet, verbose)

    from gpucheck.bundle import archive, evidence, overview
    from gpucheck.bundle.assemble import assemble
    from gpucheck.bundle.case import problems_of
    from gpucheck.bundle.redact import with_aliases, without_secrets
    from gpucheck.bundle.sources import open_case
    from gpucheck.cli import output
    from gpucheck.node_check import check_node
    from gpucheck.report import files
    from gpucheck.report.model import Report

    if destination is not None:
        files.ensure_writable(destination, "-o")
        inputs = [os.path.realpath(path) for path in (*(logs or []), saved, save) if path]
        if destination == "-" or os.path.realpath(destination) in inputs:
            raise UsageError(f"-o needs a file of its own, and '{destination}' is not one")
    for_evidence = min(EVIDENCE_SECONDS, timeout * EVIDENCE_SHARE)

    def check() -> Report:
        with output.progress_line(verbosity >= 0) as progress:
            seconds = timeout - for_evidence
            return check_node(
                selection=selection, python=python, gpus=gpus, strict=strict, timeout=seconds, progress=progress
            )

    case = open_case(logs or [], job, saved, check)
    evidence.gather(case, python, for_evidence)
    scrubbed = without_secrets(case)
    lead = next((problem.finding for problem in problems_of(scrubbed)), None)  # its commands keep the real paths
    made = assemble(with_aliases(scrubbed) if public else scrubbed, public)
    path = destination or os.path.join(default_folder(), f"{made.name}.tar.gz")
    files.write(path, archive.pack(made.name, made.members), private=True)
    if save is not None:
        files.save(made.report, save)

    match chosen:
        case options.Format.json:
            told = overview.as_json(path, made.manifest)
        case options.Format.markdown:
            told = made.members[archive.TICKET]
        case options.Format.text:
            told = overview.after_writing(path, made.name, made.manifest, lead, output.terminal_style(verbosity))
    if files.is_stream(path):
        print(told, end="", file=sys.stderr)
    else:
        output.write(told)
