"""gpucheck's own bugs. They say nothing about the node, and must not let it pass."""

from collections.abc import Sequence

from gpucheck.domains.facts import Facts
from gpucheck.engine.check import check
from gpucheck.engine.results import Result, passed

REPORT_IT = "Run again with GPUCHECK_DEBUG=1 and --save, and send both outputs to gpucheck's maintainers."
MOST_LISTED = 4


def broke(summary: str, evidence: Sequence[str]) -> Result:
    return Result("unknown", summary, evidence, fix=REPORT_IT, brief="a bug in gpucheck")


@check("job.probes", "gpucheck's own probes work", quiet=True)
def probes(facts: Facts) -> Result:
    """Undecided when a probe raises an exception of its own, or gives an answer that makes no sense. The other
    findings still stand, and the report and bundle keep the traceback. No option leaves this check out."""
    if not facts.bugs:
        return passed("Every probe's answer was understood.")
    evidence = list(dict.fromkeys(f"{bug.where}: {bug.error}" for bug in facts.bugs))
    return broke("Part of the check could not be done, which is a bug in gpucheck.", evidence[:MOST_LISTED])
