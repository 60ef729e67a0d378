"""`gpucheck show`: display saved reports."""

from typing import Annotated

import typer

from gpucheck.cli import options


def show(
    context: typer.Context,
    paths: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Reports from --save or --json; - is standard input.")
    ],
    output_format: options.OutputFormat = options.Format.text,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Display saved reports."""
    from gpucheck.cli import output
    from gpucheck.report import files

    reports = [files.load(path) for path in paths]
    chosen = options.chosen_format(context, output_format, as_json)
    output.write("\n".join(output.render(report, chosen, verbose - quiet) for report in reports))
