"""The GPUs' power limits."""

from msgspec import Struct

from gpucheck.domains.gpu.checks import health_check
from gpucheck.domains.gpu.inventory import JobGpu, gpu_label, no_reading
from gpucheck.engine.probe_spec import ProbeSpec
from gpucheck.engine.results import Result, ask_staff, passed, warn
from gpucheck.engine.steps import NOT_RUN, NativeTask, Step


class Watts(Struct):
    current: float
    default: float


class Power(NativeTask):
    limits: Step[Watts] = NOT_RUN


POWER = ProbeSpec("nvidia.power:read_limits", Power, python="own", per_gpu="nvml_index", needs_gpu=True, passive=True)


@health_check("gpu.power_limit", "No GPU's power limit is below its default", POWER)
def power_limit(gpu: JobGpu, power: Power) -> Result:
    """Warns where the limit was lowered, as with nvidia-smi -pl. A site that does so on purpose can skip this check
    in its policy."""
    watts = power.limits.value
    if watts is None:
        return no_reading("its power limit", power.limits)
    if watts.current >= watts.default:
        return passed(f"The power limit is {watts.current:.0f} W.", brief="power limit")
    summary = f"The GPU's power limit is {watts.current:.0f} W, below its default of {watts.default:.0f} W."
    remedy = ask_staff("restore this GPU's default power limit", before="The job can run, but slower. If it matters,")
    return warn(summary, remedy, gpu_label(gpu), brief="a power limit is lowered")
