"""Which of the node's GPUs are this job's. CUDA's list decides; the job's mask stands in for what CUDA leaves out."""

import re
from dataclasses import dataclass
from typing import Any

from gpucheck.domains.cuda.mask import job_mask
from gpucheck.domains.driver.facts import Node
from gpucheck.domains.facts import DriverFacts, Gpu
from gpucheck.domains.gpu.facts import MigInstance, NvmlGpu
from gpucheck.engine.check import Scope
from gpucheck.engine.results import Result, skip
from gpucheck.engine.steps import Step

NOT_SUPPORTED, NO_PERMISSION, NO_SUCH_FUNCTION, GPU_IS_LOST, RESET_REQUIRED = 3, 4, 13, 15, 16
DENIED = (NO_PERMISSION, 17)  # by file mode; by a device cgroup or a sandbox
# One broken GPU trips several of these. The first to fail speaks for the rest, and for CUDA's failure on it.
HARDWARE = ("gpu.present", "gpu.ecc", "gpu.row_remap", "gpu.retired_pages", "gpu.repairs", "gpu.recovery", "gpu.xid")


@dataclass(frozen=True)
class JobGpu:
    id: str
    cuda: Gpu | None  # None if CUDA does not list it
    number: int | None  # as NVML counts; None if NVML does not list it
    nvml: NvmlGpu  # of the whole board, for a MIG instance
    address: str | None


def slot(bus_id: str) -> str:
    """CUDA's, sysfs's and the kernel log's spellings of a PCI address, as domain:bus:device."""
    domain, _, rest = bus_id.lower().partition(".")[0].partition(":")
    return f"{domain.lstrip('0').zfill(4)}:{rest}"


def silence(board: NvmlGpu) -> Step[Any] | None:
    """The reading that shows that a GPU does not answer. NVML's word for it outranks a hang or a crash."""
    said = [step for step in board.steps if step.code in (GPU_IS_LOST, RESET_REQUIRED)]
    stopped = [step for step in board.steps if step.stuck or step.state == "crashed"]
    nameless = board.identity.broke and board.identity.code not in (NOT_SUPPORTED, NO_SUCH_FUNCTION, *DENIED)
    return next(iter(said + stopped), board.identity if nameless else None)


def is_unlicensed(facts: DriverFacts, gpu: Gpu) -> bool:
    number = number_of(facts, gpu)
    return number is not None and facts.nvml_gpus[number].licensed.value is False


def instance_of(facts: DriverFacts, gpu: Gpu) -> MigInstance | None:
    return next((one for board in facts.nvml_gpus for one in board.instances.value or [] if one.uuid == gpu.id), None)


def uuids_of(board: NvmlGpu) -> list[str]:
    own = [board.identity.value.uuid] if board.identity.value else []
    return own + [instance.uuid for instance in board.instances.value or []]


def addresses(facts: DriverFacts) -> list[str | None]:
    """A lost GPU cannot tell its own, but NVML counts in the bus's order."""
    on_bus = sorted(slot(device.address) for device in (facts.system.node.value or Node()).driven_gpus)
    complete = len(on_bus) == len(facts.nvml_gpus)
    return [board.address.value or (on_bus[n] if complete else None) for n, board in enumerate(facts.nvml_gpus)]


def number_of(facts: DriverFacts, gpu: Gpu) -> int | None:
    by_uuid = [number for number, board in enumerate(facts.nvml_gpus) if gpu.id in uuids_of(board)]
    by_bus = [number for number, at in enumerate(addresses(facts)) if gpu.device and at == slot(gpu.device.bus_id)]
    return next(iter(by_uuid + by_bus), None)


def named_by_mask(facts: DriverFacts) -> list[int]:
    """Takes an index as NVML's, which holds wherever the GPUs are of one model."""
    reachable = [number for number, board in enumerate(facts.nvml_gpus) if board.identity.code not in DENIED]
    mask = job_mask(facts)
    if mask is None:
        return reachable
    named = []
    for entry in (entry.strip() for entry in mask.value.split(",")):
        if index := re.match(r"\d{1,9}", entry, re.ASCII):
            matches = reachable[int(index.group()) :][:1]
        elif entry.startswith(("GPU-", "MIG-")):
            matches = [n for n in reachable if any(uuid.startswith(entry) for uuid in uuids_of(facts.nvml_gpus[n]))]
            matches = matches or [n for n in reachable if not facts.nvml_gpus[n].identity.ok]
        else:
            break
        if len(matches) != 1:
            break
        named += matches
    return list(dict.fromkeys(named))


def left_out_by_cuda(facts: DriverFacts, placed: list[int | None]) -> list[int]:
    mask = job_mask(facts)
    # A scheduler, or what starts the target, may choose the job's GPUs without a mask that shows here.
    enough = mask.entries if mask else facts.job.gpus if facts.target.via else facts.job.granted_gpus
    if placed and None not in placed and enough is not None and len(placed) >= enough:
        return []
    return [number for number in named_by_mask(facts) if number not in placed]


def on_the_bus_only(facts: DriverFacts) -> list[JobGpu]:
    """When the driver lists nothing at all, a job that has the whole node still knows its GPUs."""
    node, mask = facts.system.node.value or Node(), job_mask(facts)
    if facts.nvml.count.ok or node.may_hide_gpus or (mask and mask.entries < len(node.driven_gpus)):
        return []
    return [JobGpu(device.address, None, None, NvmlGpu(), slot(device.address)) for device in node.driven_gpus]


def job_gpu(facts: DriverFacts, gpu: Gpu | None, number: int | None) -> JobGpu:
    board, address = (NvmlGpu(), None) if number is None else (facts.nvml_gpus[number], addresses(facts)[number])
    name = gpu.id if gpu else next(iter(uuids_of(board)), f"nvml:{number}")
    return JobGpu(name, gpu, number, board, slot(gpu.device.bus_id) if gpu and gpu.device else address)


def job_gpus(facts: DriverFacts) -> list[JobGpu]:
    placed = [number_of(facts, gpu) for gpu in facts.gpus]
    rest = left_out_by_cuda(facts, placed)
    nameless = not all(gpu.device for gpu in facts.gpus) or not all(facts.nvml_gpus[n].identity.ok for n in rest)
    if nameless and placed.count(None) == len(rest):  # one side cannot name them, but they are all that is left
        placed = [rest.pop(0) if number is None else number for number in placed]
    found = [job_gpu(facts, gpu, number) for gpu, number in zip(facts.gpus, placed, strict=True)]
    return found + [job_gpu(facts, None, number) for number in rest] or on_the_bus_only(facts)


NO_GPU = skip("There is no GPU to look at.").following("driver.uvm", "driver.fabric", "cuda.visible", "cuda.init")
# Unlike EACH_GPU, this also has the job's GPUs that CUDA does not list, and numbers them as NVML does.
EACH_JOB_GPU = Scope(job_gpus, NO_GPU, follows=["gpu.present"])


def before(check_id: str) -> tuple[str, ...]:
    return HARDWARE[: HARDWARE.index(check_id)]


def whereabouts(gpu: JobGpu) -> str:
    identity = gpu.nvml.identity.value
    name = identity.name if identity else gpu.cuda.name if gpu.cuda else "the GPU"
    parts = [f"{name} at {gpu.address}" if gpu.address else name]
    parts += [f"GPU {gpu.number} as nvidia-smi counts"] * (gpu.number is not None)
    return ", ".join(parts + ([identity.uuid] if identity else []))


def unread(what: str, step: Step[Any]) -> Result:
    """Missing telemetry is no fault of the GPU, and no pass either."""
    if step.code in (NOT_SUPPORTED, NO_SUCH_FUNCTION) or step.ok:
        return skip(f"This GPU or driver does not report {what}.")
    why = "you lack permission" if step.code in DENIED else step.message or "NVML did not get to this GPU"
    return skip(f"Could not read {what}: {why}.")
