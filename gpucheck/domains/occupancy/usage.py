"""How much of a GPU other processes have, from what NVML read before gpucheck's own work began."""

from dataclasses import replace

from gpucheck.domains.cuda.checks import OUT_OF_MEMORY, UNAVAILABLE
from gpucheck.domains.cuda.facts import EXCLUSIVE_MODE, Memory
from gpucheck.domains.facts import DriverFacts, Gpu
from gpucheck.domains.frameworks.failures import is_taken
from gpucheck.domains.gpu.facts import Usage
from gpucheck.domains.occupancy.occupants import (
    LOW_MEMORY,
    listed_memory,
    listed_processes,
    memory_is_short,
    occupied,
    under_mps,
)
from gpucheck.engine.results import Result, passed, skip
from gpucheck.wording import size

# Less than any context takes. A driver that scrubs memory as it starts looks busy, and holds none.
SMALLEST_CONTEXT = 64 << 20
FRAMEWORK_WORK = ("torch.device", "torch.matmul", "torch.conv", "torch.backward", "tensorflow.op")


def failed_for_lack_of_room(facts: DriverFacts, gpu: Gpu) -> list[str]:
    """The checks whose own failure would already say that something else has the GPU."""
    bare = any(step.code in (OUT_OF_MEMORY, UNAVAILABLE) for step in gpu.cuda.steps)
    framework = any(
        step.broke and is_taken(facts, gpu, step.message) for step in gpu.torch.steps + gpu.tensorflow.steps
    )
    return (
        ["cuda.context", "cuda.memory", "cuda.kernel"] * bare
        + ["cublas.handle", "cublas.product"] * memory_is_short(facts, gpu)
        + list(FRAMEWORK_WORK) * framework
    )


def shared_on_purpose(facts: DriverFacts, gpu: Gpu, usage: Usage) -> str | None:
    node = facts.system.node.value
    reasons = {
        "the site's policy says so": facts.policy.gpu.shared,
        f"{usage.shared_by} is set": usage.shared_by,
        "MPS is in use": under_mps(facts, gpu),
        "Windows uses it too": node and "/dev/dxg" in node.device_files,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def judge_use(facts: DriverFacts, gpu: Gpu, usage: Usage) -> Result:
    limits, processes = facts.policy.gpu, listed_processes(facts, gpu) or []
    others = [process for process in processes if process.role != "job"]
    own = sum(process.bytes or 0 for process in processes if process.role == "job")
    memory = listed_memory(facts, gpu)
    if memory is None or usage.holds_page_cache:  # only what processes hold is known to be taken
        total = memory.total if memory else gpu.device.bytes if gpu.device else 0
        memory = Memory(total - usage.reserved - sum(process.bytes or 0 for process in processes), total)
    taken = max(0, memory.total - memory.free - usage.reserved - own)
    none_left = memory.free < min(LOW_MEMORY, memory.total * limits.min_free)

    def problem(summary: str, certain: bool, *evidence: str) -> Result:
        unlisted = ["NVML lists no process: it may be in another container, or be stuck"] * (not processes)
        result = occupied(facts, gpu, summary, *evidence, *unlisted)
        return result if certain else replace(result, status="warn")

    if reason := shared_on_purpose(facts, gpu, usage):
        if none_left and taken > own:
            return problem("This GPU is shared, and the others have left next to none of its memory.", True)
        return passed(f"This GPU is shared on purpose ({reason}), and has {size(memory.free)} free.")
    # A container shows the job's other ranks under foreign numbers, or not at all, and they start at any moment.
    if facts.job.local_ranks > 1 and all(process.mine is None for process in others):
        if not processes and none_left:
            return problem("Next to none of this GPU's memory is free, and no rank of this job shows on it.", False)
        if others or taken > SMALLEST_CONTEXT or (not processes and (usage.busy or 0) > limits.max_busy):
            return skip("This GPU's use cannot be told from that of the job's other ranks.")
        return passed("Only this job uses the GPU.")
    if others and gpu.device and gpu.device.compute_mode == EXCLUSIVE_MODE and not gpu.cuda.context.ok:
        return problem("The GPU is in exclusive mode, and another process already has it.", True)
    if memory.total - taken - usage.reserved < memory.total * limits.min_free:
        return problem("Something else holds nearly all of this GPU's memory.", True)
    taken -= usage.graphics
    if taken > max(memory.total * limits.max_taken, SMALLEST_CONTEXT):
        return problem("Something else holds part of this GPU's memory, so the job has less than it expects.", False)
    unseen = taken > SMALLEST_CONTEXT and not (processes or usage.graphics)
    if usage.busy and usage.busy > limits.max_busy and (others or unseen):
        summary = "Something else is computing on this GPU, so the job will run slower."
        return problem(summary, False, f"busy {usage.busy:.0%} of the time")
    if none_left and own > taken:
        return problem("Another process of this job holds nearly all of this GPU's memory.", False)
    if listed_memory(facts, gpu) is None and not processes:
        return skip("NVML lists no process on this GPU, and does not report its memory.")
    return passed("Nothing else has much of this GPU.", f"{size(memory.free)} of {size(memory.total)} free")
