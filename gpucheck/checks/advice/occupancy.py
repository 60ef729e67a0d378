"""Who else has a GPU, and whose problem that is."""

from gpucheck.checks.base import ENVIRONMENT, SITE, Remedy, Result, fail
from gpucheck.facts import Facts
from gpucheck.facts.gpu import Gpu, GpuProcess, Memory
from gpucheck.wording import size

# A context, a cuBLAS handle and its workspace can need this much.
LOW_MEMORY = 1 << 30


def memory_before_us(facts: Facts, gpu: Gpu) -> Memory | None:
    telemetry = facts.telemetry(gpu)
    return (telemetry and telemetry.memory.value) or gpu.cuda.context.value


def memory_is_short(facts: Facts, gpu: Gpu) -> bool:
    memory = memory_before_us(facts, gpu)
    return bool(memory and memory.free < min(LOW_MEMORY, memory.total // 2))


def describe(process: GpuProcess) -> str:
    who = {True: f"your {process.name}", False: "another user's", None: "not visible from here"}[process.mine]
    return f"process {process.pid} ({who})" + (f" holds {size(process.bytes)}" if process.bytes else "")


def occupied(facts: Facts, gpu: Gpu, summary: str, *evidence: str) -> Result:
    telemetry, memory = facts.telemetry(gpu), memory_before_us(facts, gpu)
    processes = sorted((telemetry and telemetry.processes.value) or [], key=lambda process: -(process.bytes or 0))
    lines = [f"{size(memory.free)} of {size(memory.total)} free"] if memory else []
    lines += map(describe, processes[:3])
    if processes and processes[0].mine:
        mine = ",".join(str(process.pid) for process in processes if process.mine)
        fix = "Your own process has it. Wait for it, or end it if it is left over; this shows what it is:"
        remedy = Remedy(ENVIRONMENT, fix, [f"ps -o pid,etime,args -p {mine}"])
    elif facts.job.scheduler and not facts.job.granted_gpus and "CUDA_VISIBLE_DEVICES" not in facts.job.variables:
        remedy = Remedy(ENVIRONMENT, "This job was granted no GPU, so this one is somebody else's. Request one.")
    else:
        remedy = Remedy(
            SITE, "Use another GPU or node. If this GPU was allocated to you, ask cluster staff to free it."
        )
    return fail(summary, remedy, *evidence, *lines, brief="something else has the GPU")
