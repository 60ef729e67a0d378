"""Driver version and GPU occupancy, through pynvml. Runs under gpucheck's own Python."""

import os
from typing import Any, Dict, List

import psutil
import pynvml

from .loader import loaded_library
from .steps import DRIVER_LIMIT, NativeError, attempt, step


def call(function: str, *arguments: Any) -> Any:
    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        raise NativeError(function, error.value, f'"{error}"') from error


def prepare() -> None:
    """Asking for this task imports pynvml and psutil, once for all forks."""


def system() -> None:
    attempt("library", lambda: loaded_library("libnvidia-ml.so.1", "nvmlInit_v2"))
    step("init", lambda: call("nvmlInit"), DRIVER_LIMIT)
    attempt("driver_version", lambda: call("nvmlSystemGetDriverVersion"), DRIVER_LIMIT)
    step("count", lambda: call("nvmlDeviceGetCount"), DRIVER_LIMIT)


def running_processes(handle: Any) -> List[Dict[str, Any]]:
    try:
        processes = call("nvmlDeviceGetComputeRunningProcesses", handle)
    except NativeError:  # drivers before R510 have only the earlier call
        processes = call("nvmlDeviceGetComputeRunningProcesses_v2", handle)
    return [dict(who_runs(process.pid), pid=process.pid, bytes=process.usedGpuMemory) for process in processes]


def who_runs(pid: int) -> Dict[str, Any]:
    try:
        process = psutil.Process(pid)
        return {"mine": True, "name": process.name()} if process.uids().real == os.getuid() else {"mine": False}
    except psutil.Error:
        return {}


def gpu(index: int) -> None:
    handles = []

    def identify() -> Dict[str, str]:
        call("nvmlInit")
        handles.append(call("nvmlDeviceGetHandleByIndex", index))
        return {"uuid": call("nvmlDeviceGetUUID", handles[0]), "name": call("nvmlDeviceGetName", handles[0])}

    def memory() -> Dict[str, int]:
        info = call("nvmlDeviceGetMemoryInfo", handles[0])
        return {"free": info.free, "total": info.total}

    step("identity", identify, DRIVER_LIMIT)
    attempt("memory", memory, DRIVER_LIMIT)
    attempt("processes", lambda: running_processes(handles[0]), DRIVER_LIMIT)
    attempt("mig", lambda: bool(call("nvmlDeviceGetMigMode", handles[0])[0]), DRIVER_LIMIT)
    attempt("serial", lambda: call("nvmlDeviceGetSerial", handles[0]), DRIVER_LIMIT)
