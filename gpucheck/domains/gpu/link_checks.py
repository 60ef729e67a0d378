"""The NVLinks between the GPUs, and the fabric that they join, as NVML reports them."""

from gpucheck.domains.driver import checks as driver
from gpucheck.domains.facts import DriverFacts
from gpucheck.domains.gpu.checks import health_check
from gpucheck.domains.gpu.facts import FABRIC_COMPLETED
from gpucheck.domains.gpu.inventory import HARDWARE, JobGpu, silence, unread, whereabouts
from gpucheck.domains.gpu.nvlink import should_be_up
from gpucheck.engine.results import Result, ask_staff, fail, passed, skip, warn
from gpucheck.wording import ranges

FABRIC_STATES = {1: "has not started", 2: "has not finished"}


@health_check("gpu.nvlink", "Each GPU has as many NVLinks up as its siblings")
def nvlink(facts: DriverFacts, gpu: JobGpu) -> Result:
    """Compares with the other GPUs of the same model that this job can see. Links that are down on all of them, as
    on PCIe cards without a bridge, are no fault unless the node has NVSwitches or a fabric."""
    links = gpu.nvml.nvlinks.value
    if links is None or not (links.up or links.down):
        return unread("NVLinks", gpu.nvml.nvlinks)
    if gpu.nvml.mig.value:
        return skip("MIG instances do not use NVLink.")
    state = f"{len(links.up)} of {len(links.up) + len(links.down)} links are up"
    if reason := should_be_up(facts, gpu, links):
        evidence = [f"{state}, and {reason}", *[f"down: {ranges(links.down)}"] * bool(links.down), whereabouts(gpu)]
        summary = "NVLinks are down, so traffic between GPUs will be slow or fail."
        result = warn(summary, ask_staff("check this GPU's links"), *evidence, brief="NVLinks are down")
        return result.following(*HARDWARE, "gpu.fabric", *waiting_for_fabric(facts))
    return passed(f"{state}.") if links.up else skip("No NVLink is connected, as on a card without a bridge.")


def waiting_for_fabric(facts: DriverFacts) -> list[str]:
    """A lost GPU is reported in driver.fabric's place, and cannot speak for the other GPUs."""
    return [] if any(map(silence, facts.nvml_gpus)) else ["driver.fabric"]


@health_check("gpu.fabric", "Each GPU has joined the NVLink fabric, where there is one")
def fabric(facts: DriverFacts, gpu: JobGpu) -> Result:
    """Hopper and later register with Fabric Manager on NVSwitch systems. Fails for an unhealthy route or a GPU
    without a partition, and otherwise warns. When CUDA does not start for it, driver.fabric fails instead."""
    if facts.cuda.init.code == driver.NOT_READY:
        return skip("CUDA waits for Fabric Manager.").following(*waiting_for_fabric(facts))
    joined = gpu.nvml.fabric.value
    if joined is None:
        return unread("an NVLink fabric", gpu.nvml.fabric)
    if not joined.exists:
        return skip("This GPU is not part of an NVLink fabric.")
    if joined.unhealthy_route or joined.no_partition:
        trouble = "a route is unhealthy" if joined.unhealthy_route else "it is in no partition"
        summary = f"The NVLink fabric is broken for this GPU: {trouble}."
        result = fail(summary, ask_staff("check the NVLink fabric"), whereabouts(gpu), brief="a broken NVLink fabric")
        return result.following(*HARDWARE)
    if joined.state != FABRIC_COMPLETED:
        trouble = f"its registration {FABRIC_STATES.get(joined.state, f'is in state {joined.state}')}"
    elif joined.status:
        trouble = f"its registration ended with NVML error {joined.status}"
    elif joined.degraded:
        trouble = "its bandwidth is degraded"
    elif joined.recovering:
        trouble = "it is recovering from a fault"
    elif joined.misconfigured:
        trouble = "it is configured wrongly"
    else:
        return passed("The GPU has joined the NVLink fabric.")
    summary = f"The NVLink fabric is not ready for this GPU: {trouble}. Work across GPUs may be slow or fail."
    result = warn(summary, ask_staff("check nvidia-fabricmanager"), brief="the NVLink fabric is not ready")
    return result.following(*HARDWARE)
