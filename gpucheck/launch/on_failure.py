"""What --bundle-on-fail and --requeue do about a failed check of this node."""

import contextlib
import os
from collections.abc import Callable

from gpucheck.debug import internal_error
from gpucheck.domains.policy import Policy
from gpucheck.errors import UsageError
from gpucheck.report.model import Report
from gpucheck.wording import harmless


def tell(message: str) -> None:
    """One write, so that many tasks' lines do not mix; a full log must not stop the job."""
    with contextlib.suppress(OSError):
        os.write(2, f"gpucheck: {harmless(message)}\n".encode("utf-8", "replace"))


def attempt(what: str, work: Callable[[], str | None]) -> None:
    """Do the work and tell its outcome. Trouble in it must not change the verdict, or cost the next step."""
    try:
        if outcome := work():
            tell(outcome)
    except UsageError as error:
        tell(f"{what}: {error}")
    except Exception as error:
        tell(f"{what}: {internal_error(error)}")


def respond(report: Report, policy: Policy, requeue: bool, bundle_folder: str | None) -> None:
    if report.verdict != "fail":
        return
    if bundle_folder is not None:  # first, since a requeue ends this process
        from gpucheck.bundle.on_fail import write_bundle

        attempt("no bundle was written", lambda: f"wrote {write_bundle(report, bundle_folder or '.')}")
    if requeue:
        attempt("the job was not requeued", lambda: move_job(report, policy))


def move_job(report: Report, policy: Policy) -> str:
    from gpucheck.schedulers.slurm.requeue import ONLY_WARNINGS, requeue, site_is_at_fault

    if all(finding.status != "fail" for finding in report.findings):
        return f"the job was not requeued: {ONLY_WARNINGS}"
    if not site_is_at_fault(report):
        return "the job was not requeued: the fault would follow it to another node"
    return requeue([os.environ.get("SLURMD_NODENAME") or report.host], policy.max_requeues)
