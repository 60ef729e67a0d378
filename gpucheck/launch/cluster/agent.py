"""What runs on each node under srun: a check, a part in the all-reduce, or the gathering of a ticket's evidence."""

import os
import signal
import sys
import time

from gpucheck import clock
from gpucheck.launch.cluster import wire
from gpucheck.node.request import Request
from gpucheck.schedulers.slurm.srun import MARKER

OVERTIME = 10.0


def say(record: str) -> None:
    """One write, so that a beat never lands inside another record. It fails once srun has gone, which ends us."""
    os.write(1, f"\n{MARKER} {record}\n".encode())


def send(message: object) -> None:
    for record in wire.records_of(message):
        say(record)


def start_beating(seconds: float) -> None:
    """Tells a frozen node from a slow one. By a timer and not a thread, since this process starts others."""
    give_up = clock.now() + seconds + OVERTIME

    def beat(*_: object) -> None:
        try:
            say(f"beat {time.time():.3f}")
        except OSError:
            os._exit(1)  # the probes' supervisors notice, and clean up
        if clock.now() > give_up:
            os._exit(1)

    signal.signal(signal.SIGALRM, beat)
    signal.setitimer(signal.ITIMER_REAL, wire.BEAT_SECONDS, wire.BEAT_SECONDS)
    beat()


def serve(role: str, request: Request) -> None:
    start_beating(request.timeout)
    try:
        if role == "check":
            from gpucheck.node.check import check_node

            send(check_node(request))
        elif role == "peer":
            from gpucheck.launch.cluster.peer import take_part

            take_part(request, sys.stdin.fileno(), send)
        else:
            from gpucheck.bundle.on_fail import evidence_of_this_node

            send(evidence_of_this_node(request))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
