"""Measures for how long the job has shown no sign of progress. docs/watch.md lists the signs."""

from typing import Any, Dict, List, Optional, Sequence, Set

from ..hook.places import is_standard
from . import stacks
from .processes import Frame, Process

_BUSY, _TWO_TICKS = 0.05, 0.025  # of a core, and the CPU seconds that a heartbeat can be charged
_REAL_TRAFFIC = 256 << 10  # bytes a second, which is more than a tracker's heartbeat
_SHORT_LOOP = 2  # places; a loop that only spins or polls is seen at no more
_IN_MOTION = ("work", "collective", "backward")
_BY_KERNEL_WAIT = {"hrtimer_nanosleep": "sleep", "do_nanosleep": "sleep", "do_wait": "idle"}
_MOST_REPORTED = 256


def _ranks_of(processes: List[Process]) -> Set[int]:
    return {one.heartbeat["rank"] for one in processes if "rank" in one.heartbeat}


class _Track:
    """What one process has been doing lately."""

    def __init__(self) -> None:
        self.places: List[int] = []
        self.frozen = self.silent = 0.0  # seconds since its main thread last ran Python, and since its last heartbeat
        self.activity = "unknown"
        self.is_busy = False
        self.stack: List[Frame] = []

    def moves_on(self, process: Process, seconds: float) -> bool:
        """Take a sample, and say whether the process has got somewhere new."""
        self.frozen = 0.0 if process.ran else self.frozen + seconds
        self.silent = 0.0 if process.has_new_heartbeat else self.silent + seconds
        self.is_busy = process.cpu >= max(_BUSY * seconds, _TWO_TICKS)
        if process.stack:
            self.stack = stacks.telling_stack(process.stack, process.heartbeat["joined"])
            self.activity = stacks.activity_of(self.stack)
            has_no_source = self.stack[-1][0].startswith("<")
            if self.activity == "work" and has_no_source and not process.ran:
                self.activity = _BY_KERNEL_WAIT.get(process.kernel_wait(), "work")
        if self.activity == "launcher" or not process.has_new_heartbeat:
            return False
        main_thread = tuple(tuple(frame) for frame in process.stack if not is_standard(frame[0]))
        is_threaded = self.is_busy and self.activity in ("wait", "idle", "sleep")
        place = hash((main_thread, is_threaded and process.heartbeat.get("threads")))
        is_new = place not in self.places
        self.places = [*(one for one in self.places if one != place), place][-_SHORT_LOOP:]
        return is_new


class Progress:
    def __init__(self, patience: float, rank_variables: Sequence[str]) -> None:
        self.patience, self.rank_variables = patience, rank_variables
        self.tracks: Dict[str, _Track] = {}
        self.since_progress = 0.0
        self.since_life = 0.0  # which a process also shows by working on in one place, or by resting
        self.has_moved = False  # in the latest sample, some process got somewhere new
        self.ranks_seen: Set[int] = set()

    def _is_working(self, process: Process) -> bool:
        track = self.tracks[process.key]
        if process.ran and track.activity in _IN_MOTION:
            return True
        # A host thread spins while it waits for its GPU or for MPI, so there being busy says nothing.
        return track.is_busy and track.activity not in ("launcher", "collective") and not process.has_a_gpu()

    def sample(self, processes: List[Process], seconds: float, has_printed: bool) -> None:
        self.tracks = {one.key: self.tracks.get(one.key) or _Track() for one in processes}
        moved = [self.tracks[one.key].moves_on(one, seconds) for one in processes]
        self.has_moved = any(moved)
        self.ranks_seen |= _ranks_of(processes)
        has_traffic = any(one.transferred >= _REAL_TRAFFIC * seconds for one in processes)
        is_suspended = all(one.reading.state in "Tt" for one in processes)
        self.since_progress = 0.0 if has_printed or has_traffic or any(moved) else self.since_progress + seconds
        is_alive = is_suspended or any(map(self._is_working, processes)) or not self._stuck(processes)
        self.since_life = 0.0 if is_alive else self.since_life + seconds
        if is_suspended:
            self.since_progress = 0.0

    def _waits_for_ranks(self, process: Process) -> bool:
        track = self.tracks[process.key]
        # It may have got there a little after the last sign of progress was noted.
        if track.frozen < self.patience * 0.75 or track.silent > self.patience / 2:
            return False
        if track.activity == "collective":
            return True
        if process.heartbeat.get("ranks", 0) < 2 or track.activity not in _IN_MOTION:
            return False
        return process.has_a_gpu() if track.is_busy else track.activity == "backward"

    def _stuck(self, processes: List[Process]) -> List[Process]:
        """Those that wait for something, unlike those that rest on purpose or have nothing to do."""
        activities = {one.pid: self.tracks[one.key].activity for one in processes}
        if set(activities.values()) <= {"unknown"}:
            pythons = (one for one in processes if one.reading.name.startswith(("python", "pt_")))
            return [one for one in pythons if one.reading.state == "D" or "futex" in one.kernel_wait()]
        parents = {one.pid: one.reading.parent for one in processes}

        def program_of(pid: int) -> int:
            while activities.get(parents[pid], "unknown") not in ("unknown", "launcher"):
                pid = parents[pid]
            return pid

        resting = {program_of(pid) for pid, activity in activities.items() if activity == "sleep"}
        return [
            one
            for one in processes
            if activities[one.pid] in (*_IN_MOTION, "loader")
            or (activities[one.pid] == "wait" and program_of(one.pid) not in resting)
        ]

    def _entry(self, process: Process) -> Dict[str, Any]:
        track = self.tracks[process.key]
        is_locked = track.silent > self.patience / 2 and process.reading.state not in "TtD"
        dumped = process.dumped_stack() if is_locked else []
        stack = dumped or track.stack
        return {
            "pid": process.pid,
            "parent": process.reading.parent,
            "rank": process.rank(self.rank_variables),
            "state": process.reading.state,
            "activity": stacks.activity_of(dumped) if dumped else track.activity,
            "is_loader_worker": stacks.is_loader_worker(stack),
            "waits_for_ranks": self._waits_for_ranks(process),
            "collectives": process.heartbeat.get("collectives"),
            "stack": [stacks.described(frame) for frame in stacks.own_part(stack)],
        }

    def stall(self, processes: List[Process]) -> Optional[Dict[str, Any]]:
        """What each process is doing, if the job has stalled."""
        if self.since_progress < self.patience:
            return None
        stuck = self._stuck(processes) if self.since_life >= self.patience else []
        if not (stuck or any(map(self._waits_for_ranks, processes))):
            return None
        shown = [one for one in processes if self.tracks[one.key].activity not in ("launcher", "unknown")] or stuck
        entries = [self._entry(one) for one in sorted(shown, key=lambda one: one.pid)]
        entries = [one for one in entries if one["activity"] != "idle" or not one["is_loader_worker"]]
        exited = self.ranks_seen - {one.rank(self.rank_variables) for one in processes}
        return {"seconds": self.since_progress, "processes": entries[:_MOST_REPORTED], "exited_ranks": sorted(exited)}
