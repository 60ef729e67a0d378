"""`gpucheck diff`: compare two saved reports or bundles."""

from typing import Annotated

import typer

from gpucheck.cli import options
from gpucheck.errors import UsageError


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
    from gpucheck.diff import render as diff_text
    from gpucheck.diff.compare import compare
    from gpucheck.report import files

    a, b = archive.open_saved(first), archive.open_saved(second)
    both_checked = (a.report or a.cluster) and (b.report or b.cluster)
    if not (both_checked or (a.diagnosis and b.diagnosis)):
        raise UsageError(f"cannot compare {first} and {second}: one is a check of a node, the other a log's diagnosis")
    if both_checked and (a.cluster or b.cluster):
        from gpucheck.diff import clusters as of_clusters

        difference = of_clusters.compare((first, second), a, b)
    else:
        difference = compare((first, second), a, b)
    match options.chosen_format(context, output_format, as_json):
        case options.Format.json:
            output.write(files.to_json(difference))
        case options.Format.markdown:
            output.write(diff_text.as_markdown(difference))
        case _:
            output.write(diff_text.as_text(difference, output.terminal_style(verbose)))
