"""`gpucheck diff`: compare two saved reports or bundles."""

from typing import Annotated

import typer

from gpucheck.cli import options


def diff(
    context: typer.Context,
    first: Annotated[str, typer.Argument(metavar="A", help="A saved report or a bundle, say of the run that worked.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The one to compare it with.")],
    output_format: options.OutputFormat = options.Format.text,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Compare two reports or bundles: findings, driver, GPU, libraries, packages and variables."""
    from gpucheck.bundle import archive
    from gpucheck.cli import output
    from gpucheck.diff import render
    from gpucheck.diff.compare import compare
    from gpucheck.report import files

    difference = compare(first, archive.open_saved(first), second, archive.open_saved(second))
    match options.chosen_format(context, output_format, as_json):
        case options.Format.json:
            output.write(files.to_json(difference))
        case options.Format.markdown:
            output.write(render.as_markdown(difference))
        case _:
            output.write(render.as_text(difference, output.terminal_style(verbose)))
