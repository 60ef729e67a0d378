"""One GPU's occupancy and health, as NVML reports them. Only reads. Runs under gpucheck's own Python."""

import re
from ctypes import Structure, byref, c_ubyte, c_uint, c_ulonglong, sizeof
from typing import Any, Callable, Dict, List, Optional, TypeVar

import pynvml

from ..runtime.files import read
from ..runtime.steps import DRIVER_LIMIT, NativeError, attempt
from .nvml import (
    NO_SUCH_FUNCTION,
    call,
    call_directly,
    listed_processes,
    memory_of,
    newest,
    open_gpu,
    running_processes,
)
from .occupants import JobVariables, sharing_variable

Reading = TypeVar("Reading")

# From nvml.h: the oldest pynvml that gpucheck accepts lacks some of these.
NOT_FOUND, GPU_IS_LOST, RESET_REQUIRED, VERSION_MISMATCH = 6, 15, 16, 25
# Invalid argument, not supported, no permission, not found, no function, sandboxed, another version, deprecated.
NO_SUCH_READING = (2, 3, 4, 6, 13, 17, 25, 26)
CORRECTED, UNCORRECTED, VOLATILE, AGGREGATE, DRAM, SRAM = 0, 1, 0, 1, 2, 7
RETIREMENT_CAUSES = (0, 1)
SLOWDOWN_THRESHOLD, GPU_MAX_THRESHOLD = 1, 3
FIELD_NVLINK_STATE, FIELD_RECOVERY_ACTION, LINK_ASLEEP = 165, 230, 2
FIELD_TYPES = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
VGPU_GUEST = 2
# The fabric's health mask has two bits for each question, and four for its configuration.
DEGRADED, ROUTE_RECOVERY, ROUTE_UNHEALTHY, TIMEOUT_RECOVERY, CONFIGURATION, PARTITION = 0, 2, 4, 6, 8, 12
YES, NO = 1, 2
CONFIGURED_RIGHTLY, NO_PARTITION = 1, 4
# Newer GPUs state their thresholds as margins, which are no temperatures.
PLAUSIBLE_LIMITS = range(60, 150)
# pynvml up to 12.560 gives the UUID 80 bytes instead of 16, and so reads every state as "not supported".
FABRIC_FIELDS: List[Any] = [("cluster", c_ubyte * 16), ("status", c_uint), ("clique", c_uint), ("state", c_ubyte)]


class FabricInfo(Structure):
    _fields_ = FABRIC_FIELDS


class FabricInfoV2(Structure):
    _fields_ = [("version", c_uint), *FABRIC_FIELDS, ("health", c_uint)]


class FabricInfoV3(Structure):
    _fields_ = [("version", c_uint), *FABRIC_FIELDS, ("health", c_uint), ("summary", c_ubyte)]


class SramStatus(Structure):
    _fields_ = (("version", c_uint), ("counters", c_ulonglong * 11), ("threshold_exceeded", c_uint))


class RepairStatus(Structure):
    _fields_ = (("version", c_uint), ("channel_pending", c_uint), ("processor_pending", c_uint))


def versioned(function: str, handle: Any, kind: Any, version: int) -> Any:
    """Call a function that fills a struct whose first field holds its version and size."""
    answer = kind(version=version << 24 | sizeof(kind))
    call_directly(function, handle, byref(answer))
    return answer


def optional(reading: Callable[..., Reading], *arguments: Any) -> Optional[Reading]:
    """None where this GPU, driver or user has no such reading. A lost GPU is still an error."""
    try:
        return reading(*arguments)
    except NativeError as error:
        if error.code in (GPU_IS_LOST, RESET_REQUIRED):
            raise
        return None


def if_supported(reading: Callable[..., Reading], *arguments: Any) -> Optional[Reading]:
    """As `optional`, for a reading that could fail the GPU: an error must not pass for "nothing wrong"."""
    try:
        return reading(*arguments)
    except NativeError as error:
        if error.code not in NO_SUCH_READING:
            raise
        return None


def field_value(handle: Any, field: int, scope: int = 0) -> int:
    (answer,) = call("nvmlDeviceGetFieldValues", handle, [(field, scope)])
    if answer.nvmlReturn:
        raise NativeError(f"NVML's field {field}", answer.nvmlReturn, f'"{pynvml.NVMLError(answer.nvmlReturn)}"')
    return int(getattr(answer.value, FIELD_TYPES[answer.valueType]))


def pci_address(handle: Any) -> str:
    info = call("nvmlDeviceGetPciInfo", handle)
    return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}"


def mig_instances(handle: Any, names: JobVariables) -> List[Dict[str, Any]]:
    instances = []
    for slot in range(call("nvmlDeviceGetMaxMigDeviceCount", handle)):
        try:
            instance = call("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
        except NativeError as error:
            if error.code == NOT_FOUND:
                continue
            raise
        instances.append(
            {
                "uuid": call("nvmlDeviceGetUUID", instance),
                "gpu_instance": optional(call, "nvmlDeviceGetGpuInstanceId", instance),
                "memory": optional(memory_of, instance),
                "processes": optional(running_processes, instance, names),
            }
        )
    return instances


def processes_and_whether_they_draw(handle: Any, names: JobVariables) -> List[Dict[str, Any]]:
    computing = running_processes(handle, names)
    drawing = {one.pid for one in optional(listed_processes, "Graphics", handle) or []} if computing else set()
    return [dict(process, draws=process["pid"] in drawing) for process in computing]


def is_numa_node(handle: Any, address: Optional[str]) -> bool:
    node = optional(call, "nvmlDeviceGetNumaNodeId", handle)
    status = read(f"/proc/driver/nvidia/gpus/{address}.0/numa_status")  # for drivers without that call
    return (node is not None and node >= 0) or bool(re.search(r"Status:\s+online\b", status))


def usage_of(
    handle: Any, names: JobVariables, address: Optional[str], computing: List[Dict[str, Any]]
) -> Dict[str, Any]:
    rates = optional(call, "nvmlDeviceGetUtilizationRates", handle)
    memory = optional(call, "nvmlDeviceGetMemoryInfo", handle, pynvml.nvmlMemory_v2)
    pids = {process["pid"] for process in computing}
    drawing = [process for process in optional(listed_processes, "Graphics", handle) or [] if process.pid not in pids]
    return {
        "busy": rates.gpu / 100 if rates else None,
        "reserved": memory.reserved if memory else 0,
        "graphics": sum(process.usedGpuMemory or 0 for process in drawing),
        "holds_page_cache": is_numa_node(handle, address),
        "shared_by": sharing_variable(names),
    }


def ecc_errors(handle: Any) -> Dict[str, Optional[int]]:
    total, located = "nvmlDeviceGetTotalEccErrors", "nvmlDeviceGetMemoryErrorCounter"
    uncorrected = call(total, handle, UNCORRECTED, VOLATILE)
    read = optional if uncorrected else if_supported  # an error here must not cost that count
    sram = read(versioned, "nvmlDeviceGetSramEccErrorStatus", handle, SramStatus, 1)
    return {
        "uncorrected": uncorrected,
        "lifetime_uncorrected": optional(call, total, handle, UNCORRECTED, AGGREGATE),
        "corrected_dram": optional(call, located, handle, CORRECTED, VOLATILE, DRAM),
        "corrected_sram": optional(call, located, handle, CORRECTED, VOLATILE, SRAM),
        "sram_worn_out": bool(sram and sram.threshold_exceeded),
    }


def repairs(handle: Any) -> Dict[str, bool]:
    found, unrepairable = {}, c_uint()
    status = if_supported(versioned, "nvmlDeviceGetRepairStatus", handle, RepairStatus, 1)
    if status:
        found = {"channel_pending": bool(status.channel_pending), "processor_pending": bool(status.processor_pending)}
    if if_supported(call_directly, "nvmlDeviceGetUnrepairableMemoryFlag_v1", handle, byref(unrepairable)) is not None:
        found["unrepairable"] = bool(unrepairable.value)
    return found


def vgpu_is_licensed(handle: Any) -> Optional[bool]:
    """None for a GPU that needs no licence."""
    if call("nvmlDeviceGetVirtualizationMode", handle) != VGPU_GUEST:
        return None
    answer = call("nvmlDeviceGetGridLicensableFeatures", handle)
    features = [one for one in answer.gridLicensableFeatures[: answer.licensableFeaturesCount] if one.featureEnabled]
    return any(one.featureState for one in features) if answer.isGridLicenseSupported and features else None


def remapped_rows(handle: Any) -> Dict[str, Any]:
    correctable, uncorrectable, pending, failed = call("nvmlDeviceGetRemappedRows", handle)
    return {"correctable": correctable, "uncorrectable": uncorrectable, "pending": pending > 0, "failed": failed > 0}


def retired_pages(handle: Any) -> Dict[str, Any]:
    return {
        "count": sum(len(call("nvmlDeviceGetRetiredPages", handle, cause)) for cause in RETIREMENT_CAUSES),
        "pending": bool(call("nvmlDeviceGetRetiredPagesPendingStatus", handle)),
    }


def clock_events(handle: Any) -> int:
    return int(newest([f"nvmlDeviceGetCurrentClocks{name}Reasons" for name in ("Event", "Throttle")], handle))


def temperature(handle: Any) -> Dict[str, Optional[int]]:
    celsius = newest(["nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"], handle, 0)
    kinds = (GPU_MAX_THRESHOLD, SLOWDOWN_THRESHOLD)
    limits = [optional(call, "nvmlDeviceGetTemperatureThreshold", handle, kind) or 0 for kind in kinds]
    return {"celsius": celsius, "limit": min((limit for limit in limits if limit in PLAUSIBLE_LIMITS), default=None)}


def nvlinks(handle: Any) -> Dict[str, List[int]]:
    links: Dict[str, List[int]] = {"up": [], "down": []}
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        active = optional(call, "nvmlDeviceGetNvLinkState", handle, link)  # a link that it lacks is an error
        if active is not None:
            up = active or optional(field_value, handle, FIELD_NVLINK_STATE, link) == LINK_ASLEEP
            links["up" if up else "down"].append(link)
    return links


def fabric_health(mask: int) -> Dict[str, bool]:
    def answer(shift: int) -> int:
        return mask >> shift & 0x3

    configuration = mask >> CONFIGURATION & 0xF
    return {
        "degraded": answer(DEGRADED) == YES,
        "recovering": YES in (answer(ROUTE_RECOVERY), answer(TIMEOUT_RECOVERY)),
        "unhealthy_route": answer(ROUTE_UNHEALTHY) == YES,
        "no_partition": configuration == NO_PARTITION or answer(PARTITION) == NO,
        "misconfigured": configuration > CONFIGURED_RIGHTLY,
    }


def fabric_state(handle: Any) -> Dict[str, Any]:
    for kind, version in ((FabricInfoV3, 3), (FabricInfoV2, 2)):
        try:
            info = versioned("nvmlDeviceGetGpuFabricInfoV", handle, kind, version)
            return {"state": info.state, "status": info.status, **fabric_health(info.health)}
        except NativeError as error:
            if error.code not in (NO_SUCH_FUNCTION, VERSION_MISMATCH):
                raise
    plain = FabricInfo()
    call("nvmlDeviceGetGpuFabricInfo", handle, byref(plain))
    return {"state": plain.state, "status": plain.status}


def read_gpu(index: int, job_variables: JobVariables, health: bool, occupancy: bool) -> None:
    handle = open_gpu(index)

    def take(name: str, reading: Callable[..., Reading], *arguments: Any) -> Optional[Reading]:
        return attempt(name, lambda: reading(handle, *arguments), DRIVER_LIMIT)

    address = take("address", pci_address)
    take("memory", memory_of)
    processes = take("processes", processes_and_whether_they_draw, job_variables)
    if take("mig", lambda gpu: bool(call("nvmlDeviceGetMigMode", gpu)[0])):
        take("instances", mig_instances, job_variables)
    take("serial", lambda gpu: call("nvmlDeviceGetSerial", gpu))
    take("persistent", lambda gpu: bool(call("nvmlDeviceGetPersistenceMode", gpu)))
    take("licensed", vgpu_is_licensed)
    if occupancy:
        take("usage", usage_of, job_variables, address, processes or [])
    if health:
        take("recovery", field_value, FIELD_RECOVERY_ACTION)
        take("ecc", ecc_errors)
        take("rows", remapped_rows)
        take("pages", retired_pages)
        take("clock_events", clock_events)
        take("temperature", temperature)
        take("nvlinks", nvlinks)
        take("fabric", fabric_state)
        take("repairs", repairs)
        take("inforom", lambda gpu: call("nvmlDeviceValidateInforom", gpu))
