"""`gpucheck`: check this node and environment."""

from typing import Annotated

import typer

from gpucheck import __version__
from gpucheck.cli import options
from gpucheck.cli.checking import validated
from gpucheck.errors import UsageError


def print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gpucheck {__version__}")
        raise typer.Exit


def check(
    context: typer.Context,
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
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", metavar=" ", callback=print_version, is_eager=True)
    ] = False,
) -> None:
    """Check that a GPU job will run on this node; if not, say why and who must do what.

    Exit status: 0 pass or warn, 1 fail, 2 bad input, 3 undecided. Every option can also be set as GPUCHECK_NAME.
    """
    if context.invoked_subcommand:
        if any(options.typed(context, name) for name in context.params):
            raise UsageError(f"write options after the command: gpucheck {context.invoked_subcommand} --OPTION")
        return
    selection = validated(only, skip, require, deep, timeout, save)
    chosen = options.chosen_format(context, output_format, as_json)
    verbosity = options.verbosity(context, quiet, verbose)

    from gpucheck.cli import output
    from gpucheck.node_check import check_node
    from gpucheck.report import files
    from gpucheck.report.model import EXIT_STATUS

    with output.progress_line(verbosity >= 0) as progress:
        report = check_node(
            selection=selection, python=python, gpus=gpus, strict=strict, timeout=timeout, progress=progress
        )
    try:
        output.write(output.render(report, chosen, verbosity))
    finally:
        if save is not None:
            files.save(report, save)
    raise typer.Exit(EXIT_STATUS[report.verdict])
