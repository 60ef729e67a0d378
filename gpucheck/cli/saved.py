"""`gpucheck show` and `gpucheck diff`: display and compare saved reports and bundles."""

from typing import Annotated

import typer

from gpucheck.cli import options


def show(
    context: typer.Context,
    paths: Annotated[
        list[str],
        typer.Argument(metavar="FILE", help="Bundles, or reports from --save or --json; - is standard input."),
    ],
    output_format: options.OutputFormat = options.Format.text,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Display saved reports and bundles. Reports of several nodes are compared and shown as one."""
    from gpucheck.bundle import archive, overview
    from gpucheck.cli import output
    from gpucheck.launch.cluster.load_reports import open_all

    chosen = options.chosen_format(context, output_format, as_json)
    verbosity, pages = options.verbosity(context, quiet, verbose), []
    opened = open_all(paths, as_one=chosen is options.Format.json)
    if len(opened) == 1 and opened[0].cluster and chosen is options.Format.json:
        output.deliver(opened[0].cluster, chosen, verbosity, None)
        return
    for saved in opened:
        if saved.manifest and chosen is options.Format.text:
            pages.append(overview.as_text(saved.manifest, saved.text(archive.TICKET), output.terminal_style(verbosity)))
        elif saved.manifest and chosen is options.Format.markdown:
            pages.append(overview.as_markdown(saved.manifest))
        reports = saved.reports[:1] if chosen is options.Format.json else saved.reports  # one document a file
        pages += [output.render(report, chosen, verbosity) for report in reports]
    output.write("\n".join(pages))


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
