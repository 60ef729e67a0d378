"""The clock that deadlines run on. It stands still while the job is suspended, since stopped time is no hang.

Nothing tells a process that it was stopped or frozen, so a long gap between two readings is taken as that.
Whoever waits must therefore read the clock at least every TICK seconds.
"""

import time

TICK = 0.25
SHORTEST_STOP = 2.0
STARTED = time.monotonic()  # when gpucheck began to load

_last_reading = STARTED
_stopped = 0.0


def now() -> float:
    """Seconds on the monotonic clock, without those for which this process was stopped."""
    global _last_reading, _stopped
    reading = time.monotonic()
    gap, _last_reading = reading - _last_reading, reading
    if gap > SHORTEST_STOP:
        _stopped += gap - TICK
    return reading - _stopped


def stopped_seconds() -> float:
    """All the time that `now` has left out so far."""
    now()
    return _stopped


def next_wait(deadline: float) -> float:
    """How long to wait before reading the clock again. It is 0 once the deadline has passed."""
    return max(0.0, min(TICK, deadline - now()))
