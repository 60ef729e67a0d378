"""Moves this Slurm job off its bad nodes.

Slurm takes an exclusion only for a pending job, so the requeue comes first, and it ends the very job that asks for it.
Ignoring SIGTERM is not enough: once the batch shell has died, Slurm kills whatever it had started. So the work is done
in a step of its own, which gets KillWait seconds. The job cannot restart while that step lives, and so needs no hold,
which would be for ever if the step were lost.
"""

import contextlib
import os
import random
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence

from gpucheck import wording
from gpucheck.process.commands import run_all
from gpucheck.report.model import Report
from gpucheck.schedulers.slurm import controller
from gpucheck.schedulers.slurm.controller import NotRequeued, ask, components_of, expanded, folded, given
from gpucheck.schedulers.slurm.placement import amount, shortage
from gpucheck.schedulers.slurm.records import Record

WAIT_FOR_OTHER_NODES = 2.0  # the requeue ends their checks
QUIET_LOOKS, MOST_LOOKS, BETWEEN_LOOKS = 3, 20, (0.2, 0.6)
STEP_SECONDS = 40.0
STEP_OPTIONS = "--overlap --nodes=1 --ntasks=1 --gres=none --mpi=none --cpu-bind=none --immediate=10 --chdir=/ --quiet"
REQUEUED_STATES = ("PENDING", "COMPLETING", "REQUEUED")
MOVES = re.compile(r"gpucheck-moves=([0-9,]+)")
ONLY_WARNINGS = "only a failure moves it, and --strict found none"


def site_is_at_fault(report: Report) -> bool:
    """Whether there are failures, and all are the site's. Only then can another node help."""
    return {finding.owner for finding in report.findings if finding.status == "fail"} == {"site"}


def earlier_moves(job: Record) -> int:
    """How often gpucheck has moved this job. Slurm's own count also has the restarts that the job asked for.

    The moves are kept in the job's comment. Where that is in other use, each move has at least excluded a node.
    """
    restarts, comment = int(job.get("Restarts", 0)), given(job, "Comment").strip()
    if noted := MOVES.fullmatch(comment):
        return len(set(noted[1].split(",")) - {str(restarts)})  # another node may have just noted this one
    return min(restarts, len(expanded(given(job, "ExcNodeList")))) if comment else 0


def note_move(job: Record, limit: int) -> None:
    """Add this start's number to the comment, unless the user has one there."""
    restarts, comment = int(job.get("Restarts", 0)), given(job, "Comment").strip()
    noted = MOVES.fullmatch(comment)
    if job["State"] in REQUEUED_STATES or (comment and not noted):
        return
    starts = dict.fromkeys([*(noted[1].split(",") if noted else []), str(restarts)])
    try:
        ask("scontrol", "update", f"JobId={job['JobID']}", f"Comment=gpucheck-moves={','.join(starts)}")
    except NotRequeued:
        if restarts >= limit:  # nothing else would bound the moves
            raise


@contextlib.contextmanager
def surviving_term() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        with contextlib.suppress(ValueError):  # not the main thread
            restore.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_IGN) or 0)
        yield


def refuse_if_slurm_would(job: Record, limit: int) -> None:
    if job.get("BatchFlag") == "0":
        raise NotRequeued("Slurm requeues only batch jobs, and this one is interactive")
    if job.get("Requeue") == "0":
        raise NotRequeued("Slurm does not allow it for this job; submit it with `sbatch --requeue`")
    # In the other states, another of its nodes has just requeued it.
    if job["State"] not in REQUEUED_STATES and (moves := earlier_moves(job)) >= limit:
        raise NotRequeued(f"it has had {wording.count(moves, 'restart')} for a bad node, and max_requeues is {limit}")


def refuse_if_it_would_pend(job: Record, needed: int, bad: set[str]) -> None:
    if pinned := bad & expanded(given(job, "ReqNodeList")):
        raise NotRequeued(f"it asks for {folded(pinned)} by name (--nodelist), so it would wait for ever")
    nodes, barred = controller.nodes_in(job["Partition"]), expanded(given(job, "ExcNodeList"))
    barred |= controller.barred_by_reservations(job, {node.name for node in nodes})
    if problem := shortage(job, needed, nodes, bad, barred):
        raise NotRequeued(f"without {folded(bad)} it would wait for ever: {problem}")


def nodes_needed(components: Sequence[Record]) -> list[int]:
    """As many as it has now. The controller's count falls as a requeued job lets go of them."""
    counts = [int(amount(job["NumNodes"].partition("-")[0])) for job in components]
    if len(counts) == 1 and components[0]["State"] in REQUEUED_STATES:
        return [max(counts[0], int(amount(os.environ.get("SLURM_JOB_NUM_NODES", ""))))]
    return counts


def exclude(job_id: str, before: Sequence[Record], needed: Sequence[int], bad: set[str]) -> None:
    """An update replaces the list, and other nodes may be writing theirs, so this looks again until ours stays.

    An update of a heterogeneous job's first component also replaces the lists of the others.
    """
    earlier = [expanded(given(job, "ExcNodeList")) for job in before]
    quiet = 0
    for _ in range(MOST_LOOKS):
        quiet += 1
        for job, kept, count in zip(components_of(job_id), earlier, needed, strict=True):
            listed = expanded(given(job, "ExcNodeList"))
            if not kept | bad <= listed:
                if listed - kept:
                    refuse_if_it_would_pend(job, count, bad)
                names = folded(listed | kept | bad)
                ask("scontrol", "update", f"JobId={job['JobID']}", f"ExcNodeList={names}")
                quiet = 0
        if quiet == QUIET_LOOKS:
            return
        time.sleep(random.uniform(*BETWEEN_LOOKS))
    raise NotRequeued("the list kept changing")


def move(job_id: str, needed: Sequence[int], bad: set[str]) -> str:
    before = components_of(job_id)
    name, names = before[0]["JobID"], folded(bad)
    if sum(needed) > len(bad) and before[0]["State"] == "RUNNING":
        time.sleep(WAIT_FOR_OTHER_NODES)
    # `Incomplete` leaves alone a job that is already requeued, or that its owner has just cancelled.
    ask("scontrol", "requeue", "Incomplete", name)
    try:
        exclude(job_id, before, needed, bad)
    except NotRequeued as error:
        return f"job {name} is ending, but {names} could not be excluded from its next start: {error}"
    return f"job {name} is requeued, and will not start on {names} again"


def move_in_own_step(components: Sequence[Record], needed: Sequence[int], bad: set[str]) -> str | None:
    """None if the step gave no answer, as in a container whose Python the node lacks."""
    here = os.environ.get("SLURMD_NODENAME", "")
    job = next((job for job in components if here in expanded(given(job, "NodeList"))), None)
    if job is None or job["State"] != "RUNNING":
        return None
    step = ["srun", f"--jobid={job['JobIDRaw']}", f"--nodelist={here}", "--job-name=gpucheck", *STEP_OPTIONS.split()]
    work = [sys.executable, "-m", __name__, components[0]["JobIDRaw"], ",".join(map(str, needed)), *bad]
    variables = controller.plain_variables() | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    lines = run_all({"": [*step, *work]}, STEP_SECONDS, variables=variables)[""].text.splitlines()
    return next((line for line in lines if line.startswith("job ")), None)


def announce(job: Record, bad: set[str], limit: int) -> None:
    """Beforehand, since the caller may not live to print the outcome."""
    notice = f"gpucheck: requeueing job {job['JobID']} without {folded(bad)}"
    if job["State"] not in REQUEUED_STATES:
        notice += f" (restart {earlier_moves(job) + 1} of at most {limit})"
    if controller.restart_empties_log(job):
        notice += "; the restart will empty this log, which `#SBATCH --open-mode=append` prevents"
    with contextlib.suppress(OSError):
        os.write(2, f"{notice}\n".encode())


def requeue(bad_nodes: Sequence[str], limit: int) -> str:
    """Takes Slurm's names or host names. Returns what happened, or why nothing did, as a sentence for stderr."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    try:
        if not job_id.isdecimal():
            raise NotRequeued("this is not a Slurm job")
        if not bad_nodes:
            raise NotRequeued("no node is at fault")
        with surviving_term():
            components = components_of(job_id)
            refuse_if_slurm_would(components[0], limit)
            nodes = controller.nodes_in(",".join(job["Partition"] for job in components))
            bad, needed = controller.slurm_names(bad_nodes, nodes), nodes_needed(components)
            for job, count in zip(components, needed, strict=True):
                refuse_if_it_would_pend(job, count, bad)
            note_move(components[0], limit)
            announce(components[0], bad, limit)
            return move_in_own_step(components, needed, bad) or move(job_id, needed, bad)
    except NotRequeued as error:
        return f"the job was not requeued: {error}"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(move(sys.argv[1], [int(count) for count in sys.argv[2].split(",")], set(sys.argv[3:])))
