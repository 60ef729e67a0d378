"""`gpucheck cluster`: check every node of a Slurm allocation."""

import time
from dataclasses import replace
from typing import Annotated

import typer

from gpucheck import clock
from gpucheck.cli import options
from gpucheck.cli.checking import Checking, OnFailure, Showing, with_option_groups

SrunArguments = Annotated[
    str | None,
    options.option(
        "srun-args", options.WHAT, "More options for srun, as in '--container-image=IMAGE'.", metavar="WORDS"
    ),
]


@with_option_groups
def cluster(
    context: typer.Context,
    checking: Checking,
    showing: Showing,
    on_failure: OnFailure,
    srun_args: SrunArguments = None,
) -> None:
    """Check every node of this Slurm allocation, compare them, and try an all-reduce across them.

    Start it once, in the batch script or after salloc: it calls srun itself. The exit status is as for one node.
    """
    began = time.monotonic()  # not our own clock, which takes a slow import for a suspension
    from gpucheck.launch.cluster import choice

    (only, nodes_only), (skip, nodes_skip), (require, nodes_require) = map(
        choice.split, (checking.only, checking.skip, checking.require)
    )
    if only and not nodes_only:
        nodes_only = ["driver"] if checking.passive else list(choice.SOURCES)
    request = replace(checking, only=nodes_only, skip=nodes_skip, require=nodes_require).request()
    wanted, (chosen, verbosity) = (
        choice.Choice(only, skip, require).with_defaults(request.policy),
        showing.validated(context),
    )

    from gpucheck.cli import output
    from gpucheck.launch.cluster.check import check_cluster
    from gpucheck.schedulers.slurm.allocation import current, srun_words
    from gpucheck.schedulers.slurm.steps import launching

    allocation = current(srun_words(srun_args), request.timeout / 4)
    left = max(request.timeout - (time.monotonic() - began), request.timeout / 2)
    with output.progress_line(verbosity >= 0) as progress, launching(allocation, progress) as steps:
        report = check_cluster(steps, request, wanted, clock.now() + left)
    try:
        output.deliver(report, chosen, verbosity, showing.save)
    finally:
        if report.verdict == "fail" and (on_failure.requeue or on_failure.bundle_on_fail is not None):
            from gpucheck.launch.cluster.on_failure import move_job, write_bundle
            from gpucheck.launch.on_failure import attempt

            if (folder := on_failure.bundle_on_fail) is not None:  # first, since a requeue ends this process
                attempt("no bundle was written", lambda: write_bundle(report, allocation, request, folder or "."))
            if on_failure.requeue:
                attempt("the job was not requeued", lambda: move_job(report, request.policy.max_requeues))
    raise typer.Exit(output.exit_status(report.verdict, chosen))


@with_option_groups
def cluster_node(role: str, checking: Checking) -> None:
    """What `gpucheck cluster` starts on each node."""
    from gpucheck.launch.cluster.agent import serve

    serve(role, checking.request())
