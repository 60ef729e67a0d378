"""One GPU's power limits, as NVML reports them. Only reads. Runs under gpucheck's own Python."""

from typing import Dict

from ..runtime.steps import DRIVER_LIMIT, step
from .nvml import call


def read_limits(index: int) -> None:
    def watts() -> Dict[str, float]:
        call("nvmlInit")
        handle = call("nvmlDeviceGetHandleByIndex", index)
        return {
            "current": call("nvmlDeviceGetPowerManagementLimit", handle) / 1000,
            "default": call("nvmlDeviceGetPowerManagementDefaultLimit", handle) / 1000,
        }

    step("limits", watts, DRIVER_LIMIT)
