"""Copies between every two GPUs through the driver API, as a framework's `tensor.to(other_gpu)` does."""

import contextlib
import itertools
import os
import sys
import threading
from ctypes import c_size_t
from typing import Dict, List, Tuple

from ..runtime.steps import NativeError, WrongResult, step
from .libcuda import QUEUED_LIMIT, Driver

COPY_BYTES = 1 << 20
PEER_UNSUPPORTED, TOO_MANY_PEERS = 217, 711


class End:
    """One GPU's buffers. Allocating waits behind other processes' contexts, so it is no part of the timed copies."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.context, self.sent = driver.primary_context(index), os.urandom(COPY_BYTES)
        driver.call("cuCtxSetCurrent", self.context)
        self.outbox, self.inbox = driver.upload(self.sent), driver.upload(bytes(COPY_BYTES))
        driver.call("cuCtxSynchronize")


def open_ends(driver: Driver, indices: List[int]) -> Dict[int, End]:
    """Start all the contexts side by side, as far as the driver allows that. Any error then shows in `End`."""

    def start_context(index: int) -> None:
        with contextlib.suppress(NativeError):
            driver.primary_context(index)

    driver.call("cuInit", 0)
    threads = [threading.Thread(target=start_context, args=(index,)) for index in indices]
    with contextlib.suppress(RuntimeError):  # no more threads are allowed
        for thread in threads:
            thread.start()
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()
    return {index: End(driver, index) for index in indices}


def allow_access(driver: Driver, ends: Dict[int, End], source: int, target: int) -> bool:
    if not driver.integer("cuDeviceCanAccessPeer", driver.device(source), driver.device(target)):
        return False
    driver.call("cuCtxSetCurrent", ends[source].context)
    try:
        driver.call("cuCtxEnablePeerAccess", ends[target].context, 0)
    except NativeError as error:
        if error.code in (PEER_UNSUPPORTED, TOO_MANY_PEERS):  # then copies go through the host
            return False
        raise
    return True


def copy_pairs(driver: Driver, ends: Dict[int, End], pairs: List[Tuple[int, int]]) -> None:
    damaged = []
    for source, target in pairs:
        print(f"copying from GPU {source} to GPU {target}", file=sys.stderr, flush=True)  # names the pair in a hang
        here, there = ends[source], ends[target]
        driver.call("cuCtxSetCurrent", here.context)
        driver.call("cuMemcpyPeer", there.inbox, there.context, here.outbox, here.context, c_size_t(COPY_BYTES))
        driver.call("cuCtxSynchronize")
        driver.call("cuCtxSetCurrent", there.context)
        if driver.download(there.inbox, COPY_BYTES) != here.sent:
            damaged.append(f"{source} to {target}")
    if damaged:
        raise WrongResult(f"{len(damaged)} of {len(pairs)} copies arrived changed: GPU {', '.join(damaged[:12])}")


def copy_between(indices: List[int], limit: float) -> None:
    driver, pairs = Driver(), list(itertools.permutations(indices, 2))
    ends: Dict[int, End] = {}
    step("contexts", lambda: ends.update(open_ends(driver, indices)), QUEUED_LIMIT)
    step("direct", lambda: [pair for pair in pairs if allow_access(driver, ends, *pair)], QUEUED_LIMIT)
    step("copies", lambda: copy_pairs(driver, ends, pairs), limit)
