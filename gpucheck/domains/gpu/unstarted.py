"""GPUs that are on the PCI bus, and that the driver could not start. NVML and CUDA simply leave those out."""

from dataclasses import dataclass

from gpucheck.domains.driver.checks import gpu_files
from gpucheck.domains.driver.facts import Node
from gpucheck.domains.facts import DriverFacts
from gpucheck.domains.gpu.facts import FALLEN_OFF_THE_BUS
from gpucheck.domains.gpu.inventory import slot


@dataclass(frozen=True)
class Unstarted:
    count: int
    evidence: list[str]


def _logged_failures(facts: DriverFacts, node: Node) -> dict[str, str]:
    """What the kernel log says, by address, of GPUs that NVML does not list."""
    log, window = facts.health.kernel_log.value, facts.policy.gpu.xid_hours * 3600
    if log is None:
        return {}
    driverless = {slot(device.address) for device in node.nvidia_gpus if device.driver is None}
    found = {address: "RmInitAdapter failed" for address, age in log.failed_starts.items() if age <= window}
    for xid in log.xids:
        if xid.code == FALLEN_OFF_THE_BUS and xid.address in driverless:  # when the driver first looked at it
            found[xid.address] = "it has fallen off the bus"
    listed = {board.address.value for board in facts.nvml_gpus}
    on_bus = {slot(device.address) for device in node.nvidia_gpus}
    return {address: said for address, said in found.items() if address in on_bus - listed}


def unstarted_gpus(facts: DriverFacts) -> Unstarted | None:
    """A lower count in NVML proves it where nothing can hide GPUs from this job. Elsewhere the kernel log must."""
    node, job, in_nvml = facts.system.node.value or Node(), facts.job, facts.nvml.count.value
    if in_nvml is None or in_nvml >= len(node.nvidia_gpus):
        return None
    on_bus, logged = len(node.driven_gpus), _logged_failures(facts, node)
    # A sandbox that we do not know may show the whole bus, and only its own device files.
    unfenced = not node.may_hide_gpus and len(gpu_files(node)) >= on_bus
    sees_all = unfenced and (not job.scheduler or (job.granted_gpus or 0) >= on_bus)
    missing = max(len(logged), on_bus - in_nvml if sees_all else 0)
    if not missing:
        return None
    evidence = [f"the PCI bus has {len(node.nvidia_gpus)}, and NVML lists {in_nvml}"]
    evidence += [f"the kernel log says of {address}: {said}" for address, said in sorted(logged.items())]
    return Unstarted(missing, evidence)
