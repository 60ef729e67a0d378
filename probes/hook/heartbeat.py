"""A thread that writes down, every few seconds, where the program is and whether it has run at all.

Taking stacks by a signal instead would cut a C sleep short, and read frames while other threads change them.
"""

import _thread
import atexit
import faulthandler
import os
import signal
import sys
from time import monotonic, sleep  # bound now, before gevent can replace them
from types import FrameType
from typing import Any, Dict, List, Optional

from . import records

_SHORTEST_INTERVAL, _BEATS_AT_LEAST, _DEEPEST, _MOST_JOINED = 0.1, 60, 100, 8
_start_thread, _thread_id = _thread.start_new_thread, _thread.get_ident
_flags: List[Any] = []  # a pending call may write to one as late as the exit, or in a fork


class _MainThreadCounter:
    """Counts the beats between which the main thread ran Python, and did not stay inside one call.

    A loop that spends all its time in one line looks just like a hang there. So the interpreter is left a pending call,
    which the main thread makes before its next instruction. It is a C function that only fills a buffer.
    """

    def __init__(self, ctypes: Any) -> None:
        self.add_pending_call = ctypes.pythonapi["Py_AddPendingCall"]
        self.fill, self.flag = ctypes.CDLL(None).sigfillset, ctypes.create_string_buffer(b"\1", 256)
        _flags.append(self.flag)
        self.runs = 0

    def count(self) -> int:
        if self.flag[0] != b"\0":
            self.runs += 1
            self.flag[0] = b"\0"
            if self.add_pending_call(self.fill, self.flag):  # the queue is full
                self.flag[0] = b"\1"
        return self.runs


def _stack_of(frame: Optional[FrameType]) -> List[List[Any]]:
    stack = []
    while frame:
        file = frame.f_code.co_filename
        stack.append(
            [file if file.startswith(("/", "<")) else os.path.abspath(file), frame.f_lineno or 0, frame.f_code.co_name]
        )
        frame = frame.f_back
    del stack[_DEEPEST // 2 : -_DEEPEST // 2]
    return stack[::-1]


class _Heartbeat:
    def __init__(self, longest_interval: float) -> None:
        self.longest_interval, self.main_thread = longest_interval, _thread_id()
        self.counter: Optional[_MainThreadCounter] = None
        self.number = 0
        self.is_over = False

    def _stacks(self) -> Dict[str, Any]:
        frames = sys._current_frames()  # not kept, since a frame holds its tensors
        del frames[_thread_id()]
        threads = hash(tuple((frame.f_code.co_name, frame.f_lineno) for frame in frames.values()))
        stack = _stack_of(frames.pop(self.main_thread, None))
        joined = []
        if stack and stack[-1][0].endswith("/threading.py"):
            known = vars(sys.modules["threading"])["_active"]
            joined = [frame for number, frame in frames.items() if number in known and not known[number].daemon]
        return {"stack": stack, "threads": threads, "joined": list(map(_stack_of, joined[:_MOST_JOINED]))}

    def beat(self) -> None:
        self.number += 1
        # Only if the program has loaded it, as every framework does: its libffi could displace another.
        if self.counter is None and hasattr(sys.modules.get("ctypes"), "cast"):
            self.counter = _MainThreadCounter(sys.modules["ctypes"])
        runs_before = self.counter.runs if self.counter else None
        found = {"number": self.number, "runs": self.counter.count() if self.counter else None, **self._stacks()}
        group = records.process_group()
        if group is not None:
            found.update(rank=group.rank(), ranks=group.size())
            if found["runs"] == runs_before and hasattr(group, "_get_sequence_number_for_group"):
                try:
                    found["collectives"] = group._get_sequence_number_for_group()
                except RuntimeError:  # MPI's has none
                    found["collectives"] = None
        del group
        records.save("heartbeat", found)

    def run(self) -> None:
        started = monotonic()
        while not self.is_over:
            try:
                self.beat()
            except Exception:  # the next may work, and the job's output is not ours to write to
                self.number += 1
            sleep(min(max(_SHORTEST_INTERVAL, (monotonic() - started) / _BEATS_AT_LEAST), self.longest_interval))

    def stop(self) -> None:
        self.is_over = True


def _start_here(interval: float) -> None:
    heartbeat = _Heartbeat(interval)
    atexit.register(heartbeat.stop)
    # For a process whose interpreter is locked, where the thread cannot run.
    dump = os.open(records.path_of("dump"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    if dump > 2:
        faulthandler.register(signal.SIGURG, dump)
    else:  # the program was started with that stream closed
        os.close(dump)
    # The thread inherits this mask, so that the job's signals still interrupt its main thread.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
    try:
        _start_thread(heartbeat.run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def start(interval: float) -> None:
    def in_fork() -> None:
        # Only in multiprocessing's workers. Other forks mostly go on to an exec, before which a thread can do harm.
        try:
            if (
                "popen_fork" in sys._getframe(1).f_code.co_filename
                or "forkserver" in sys._getframe(1).f_code.co_filename
            ):
                _start_here(interval)
        except Exception:
            return

    _start_here(interval)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_fork)
