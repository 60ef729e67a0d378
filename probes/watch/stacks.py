"""What a process is doing, by its main thread's stack."""

import functools
import re
from typing import Any, Dict, List, Optional

from ..hook.places import is_own, is_standard, shortened
from ..runtime.files import read
from .processes import Frame

_LAUNCHER = re.compile(
    r"/torch/distributed/(run|launch)\.py$|/(deepspeed/launcher|accelerate/commands|horovod/runner)/"
)
_WAITING = re.compile(r"/(threading|queues?|selectors|connection|subprocess|synchronize|popen_\w+|\w*_tracker)\.py$")
_COLLECTIVE_FILE = re.compile(r"/torch/distributed/(distributed_c10d|rendezvous|_functional_collectives|rpc/api)\.py$")
_COLLECTIVE_CALL = re.compile(
    r"(?i)\b(?:barrier|all_?reduce\w*|_?all_?gather\w*|all_?to_?all\w*|reduce_scatter\w*|bcast|_rebuild_buckets"
    r"|_broadcast_coalesced|_verify_params\w*|comm\w*\.(?:recv|send|reduce|gather|scatter))\("
)
_SLEEP_CALL = re.compile(r"\b(?:sleep|pause)\(")
_TIMED_WAIT = re.compile(r"\.wait\(\s*(?!None)[^)\s]|\btimeout=(?!None)")
_AWAITS_A_COMMAND = re.compile(r"\bos\.(?:system|wait\w*|popen)\(|\binput\(|\bstdin\b|(?<!sys)\.std(?:out|err)\b")
_EVENT_LOOP = re.compile(r"/(asyncio/\w+|socketserver|uvloop/\w+)\.py$")
_LOADER = "/torch/utils/data/dataloader.py"
_LONGEST_SOURCE = 200


@functools.lru_cache(maxsize=512)
def _source_of(file: str, line: int) -> str:
    """One line. linecache would keep every whole file."""
    return "".join(read(file).split("\n", line)[line - 1 : line]).strip()[:_LONGEST_SOURCE] if line else ""


def described(frame: Frame) -> Dict[str, Any]:
    file, line, function = frame
    place = {"file": shortened(file), "line": line, "function": function}
    return {**place, "source": _source_of(file, line), "own": is_own(file)}


def loader_frame(stack: List[Frame]) -> Optional[Frame]:
    """If the program is waiting for a batch, its own line that asked for it, or else the library's."""
    for depth, (file, _, function) in enumerate(stack):
        if depth and file.endswith(_LOADER) and function in ("__next__", "__iter__"):
            return next((frame for frame in reversed(stack[:depth]) if is_own(frame[0])), stack[depth - 1])
    return None


def is_loader_worker(stack: List[Frame]) -> bool:
    return any(function == "_worker_loop" and "/torch/utils/data/" in file for file, _, function in stack)


def own_part(stack: List[Frame]) -> List[Frame]:
    """The stack without the frames that a forked worker has inherited from its parent."""
    starts = [at for at, frame in enumerate(stack) if frame[2] == "_bootstrap" and is_standard(frame[0])]
    return stack[max(starts, default=-1) + 1 :]


def _activity_in(source: str) -> str:
    """By a line that is inside a call of C."""
    if ".wait()" in source:  # for an asynchronous collective
        return "collective"
    if _SLEEP_CALL.search(source):
        return "sleep"
    return "idle" if _AWAITS_A_COMMAND.search(source) else "work"


def activity_of(whole_stack: List[Frame]) -> str:
    """One of launcher, collective, backward, loader, sleep, idle, wait (in the standard library) and work."""
    stack = own_part(whole_stack) or whole_stack
    file, line, function = stack[-1]
    source = _source_of(file, line)
    if any(_LAUNCHER.search(frame[0]) for frame in stack):
        return "launcher"
    if _COLLECTIVE_FILE.search(file) or _COLLECTIVE_CALL.search(source):
        return "collective"
    if "/torch/autograd/" in file and "backward" in function:
        return "backward"
    if not is_standard(file):
        return _activity_in(source)
    if not _WAITING.search(file):
        return "idle" if _EVENT_LOOP.search(file) else "work"
    if loader_frame(stack):
        return "loader"
    serves = any(_EVENT_LOOP.search(frame[0]) for frame in stack[-3:]) or file.endswith("/subprocess.py")
    own = [frame for frame in stack if is_own(frame[0])]
    if serves or not own:
        return "idle"
    return "sleep" if _TIMED_WAIT.search(_source_of(*own[-1][:2])) else "wait"


def telling_stack(main: List[Frame], others: List[List[Frame]]) -> List[Frame]:
    """The main thread's or, if that only waits for the other threads, that of one which says why."""
    is_joining = any(
        "/concurrent/futures/" in file or (is_standard(file) and function in ("join", "_shutdown"))
        for file, _, function in main
    )
    activities = list(map(activity_of, others)) if is_joining else []
    if "sleep" in activities:
        return others[activities.index("sleep")]
    return others[activities.index("wait")] if set(activities) - {"idle"} == {"wait"} else main
