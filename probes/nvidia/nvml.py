"""Driver version and GPU occupancy, through pynvml. Runs under gpucheck's own Python."""

import ctypes
from typing import Any, Dict, List

import pynvml

from ..runtime.steps import DRIVER_LIMIT, NativeError, attempt, step
from .loader import loaded_library
from .occupants import JobVariables, who_runs

SONAME = "libnvidia-ml.so.1"
NOT_SUPPORTED, NO_SUCH_FUNCTION = 3, 13


def call(function: str, *arguments: Any) -> Any:
    if not hasattr(pynvml, function):
        raise NativeError(function, NO_SUCH_FUNCTION, '"Function Not Found"')
    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        raise NativeError(function, error.value, f'"{error}"') from error
    except UnicodeDecodeError as error:  # release 555 under WSL answers with garbage for a healthy GPU
        raise NativeError(function, NOT_SUPPORTED, "unreadable text") from error


def call_directly(function: str, *arguments: Any) -> int:
    """Call a function that pynvml may be too old for, or wraps differently in each release."""
    library = ctypes.CDLL(SONAME)
    code: int = library[function](*arguments) if hasattr(library, function) else NO_SUCH_FUNCTION
    if code:
        raise NativeError(function, code, f'"{pynvml.NVMLError(code)}"')
    return code


def prepare() -> None:
    """Asking for this task imports pynvml and psutil, once for all forks."""


def system() -> None:
    attempt("library", lambda: loaded_library(SONAME, "nvmlInit_v2"))
    step("init", lambda: call("nvmlInit"), DRIVER_LIMIT)
    attempt("driver_version", lambda: call("nvmlSystemGetDriverVersion"), DRIVER_LIMIT)
    step("count", lambda: call("nvmlDeviceGetCount"), DRIVER_LIMIT)


def newest(functions: List[str], *arguments: Any) -> Any:
    """Calls the first of these that both the driver and pynvml have."""
    for function in functions[:-1]:
        try:
            return call(function, *arguments)
        except NativeError as error:
            if error.code != NO_SUCH_FUNCTION:
                raise
    return call(functions[-1], *arguments)


def listed_processes(kind: str, handle: Any) -> Any:
    function = f"nvmlDeviceGet{kind}RunningProcesses"
    return newest([function, function + "_v2"], handle)  # drivers before R510 have only the earlier call


def running_processes(handle: Any, names: JobVariables) -> List[Dict[str, Any]]:
    processes = listed_processes("Compute", handle)
    return [dict(who_runs(process.pid, names), pid=process.pid, bytes=process.usedGpuMemory) for process in processes]


def memory_of(handle: Any) -> Dict[str, int]:
    info = call("nvmlDeviceGetMemoryInfo", handle)
    return {"free": info.free, "total": info.total}


def open_gpu(index: int) -> Any:
    """Reports which GPU this is, and returns its handle."""
    handles = []

    def name_gpu() -> Dict[str, str]:
        call("nvmlInit")
        handles.append(call("nvmlDeviceGetHandleByIndex", index))
        return {"uuid": call("nvmlDeviceGetUUID", handles[0]), "name": call("nvmlDeviceGetName", handles[0])}

    step("identity", name_gpu, DRIVER_LIMIT)
    return handles[0]
