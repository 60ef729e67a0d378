"""`gpucheck run`: check, then become the job's command."""

import contextlib
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gpucheck.cli import options
from gpucheck.cli.checking import Checking, OnFailure, Showing, with_option_groups
from gpucheck.debug import internal_error
from gpucheck.errors import UsageError

if TYPE_CHECKING:
    from gpucheck.report.model import Report

_REFUSED = 125
RUN_SETTINGS = {"allow_interspersed_args": False}


def show(report: "Report", chosen: options.Format, verbosity: int) -> None:
    """Write the report to standard error, since standard output is the command's."""
    from gpucheck.cli import output
    from gpucheck.launch.on_failure import print_notice
    from gpucheck.report import digest

    failed = report.verdict == "fail"
    is_brief = not failed and (verbosity < 0 or (verbosity == 0 and report.verdict == "pass"))
    if chosen is options.Format.text and is_brief:
        print_notice(digest.one_line(report))
    elif sys.stderr:
        with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(OSError):
            page = output.render(report, chosen, verbosity or (0 if failed else -1))
            with open(2, "wb", closefd=False) as stream:
                stream.write(page.encode("utf-8", "replace"))


@with_option_groups
def run(
    context: typer.Context,
    checking: Checking,
    showing: Showing,
    on_failure: OnFailure,
    words: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", help="The job's command line.")] = None,
) -> None:
    """Check, then become COMMAND. Only a failure stops it, with exit status 125.

    The check is of the Python that COMMAND is, or that its first line names. All of our output goes to standard error.
    """
    if not words:
        raise UsageError("name the command to run, as in: gpucheck run -- python train.py")
    request, (chosen, verbosity) = checking.request(before_job=True), showing.validated(context, before_job=True)

    from gpucheck.cli import output
    from gpucheck.launch import command
    from gpucheck.launch.on_failure import errors_as_notice, print_notice, respond_to_failure
    from gpucheck.launch.rank_leader import shared_check

    found = command.find(words)
    request = command.request_for(found, request, options.was_typed(context, "python"))
    with contextlib.ExitStack() as others_wait:
        try:
            with output.progress_line(verbosity >= 0) as progress:
                report, leads = others_wait.enter_context(shared_check(request, progress))
        except UsageError:
            raise
        except Exception as error:
            print_notice(f"internal error, so nothing is decided: {internal_error(error)}")
            if request.strict:
                raise typer.Exit(_REFUSED) from None
        else:
            refused = report.verdict == "fail" or (request.strict and report.verdict == "undecided")
            if leads:
                # Trouble with our own output must not stop a healthy job.
                with errors_as_notice("the report could not be shown"):
                    show(report, chosen, verbosity)
                if showing.save is not None:
                    with errors_as_notice("the report was not saved"):
                        output.save_report(report, showing.save)
                if report.verdict in ("fail", "undecided"):
                    going_on = f"nothing failed, so starting {words[0]} anyway (--strict would stop here)"
                    print_notice(f"not starting {words[0]}" if refused else going_on)
                respond_to_failure(report, request, on_failure.requeue, on_failure.bundle_on_fail)
            if refused:
                raise typer.Exit(_REFUSED)
    command.execute(found)
