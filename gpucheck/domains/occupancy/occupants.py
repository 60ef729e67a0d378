"""Who else has a GPU, and whose problem that is."""

from gpucheck.domains.cuda.facts import Memory
from gpucheck.domains.facts import DriverFacts, Gpu
from gpucheck.domains.gpu.facts import GpuProcess
from gpucheck.domains.gpu.inventory import instance_of
from gpucheck.engine.results import ENVIRONMENT, SITE, Remedy, Result, fail
from gpucheck.wording import size

# A context, a cuBLAS handle and its workspace can need this much.
LOW_MEMORY = 1 << 30


def listed_memory(facts: DriverFacts, gpu: Gpu) -> Memory | None:
    if instance := instance_of(facts, gpu):
        return instance.memory
    telemetry = facts.telemetry(gpu)
    return telemetry.memory.value if telemetry else None


def listed_processes(facts: DriverFacts, gpu: Gpu) -> list[GpuProcess] | None:
    """The largest first. An empty list does not prove an idle GPU: a container may hide them."""
    instance, telemetry = instance_of(facts, gpu), facts.telemetry(gpu)
    processes = instance.processes if instance else telemetry.processes.value if telemetry else None
    return None if processes is None else sorted(processes, key=lambda process: -(process.bytes or 0))


def only_this_job_is_listed(facts: DriverFacts, gpu: Gpu) -> bool:
    return all(process.role == "job" for process in listed_processes(facts, gpu) or [])


def under_mps(facts: DriverFacts, gpu: Gpu) -> bool:
    server = any(process.role == "mps" for process in listed_processes(facts, gpu) or [])
    return server or "CUDA_MPS_PIPE_DIRECTORY" in facts.job.variables


def memory_before_us(facts: DriverFacts, gpu: Gpu) -> Memory | None:
    """The tighter of two readings: NVML's, and CUDA's in a fresh context."""
    readings = filter(None, (listed_memory(facts, gpu), gpu.cuda.context.value))
    return min(readings, key=lambda memory: memory.free, default=None)


def memory_is_short(facts: DriverFacts, gpu: Gpu) -> bool:
    memory = memory_before_us(facts, gpu)
    return bool(memory and memory.free < min(LOW_MEMORY, memory.total // 2))


def was_mostly_free(facts: DriverFacts, gpu: Gpu) -> bool:
    memory = memory_before_us(facts, gpu)
    return bool(memory and memory.free >= max(LOW_MEMORY, memory.total / 2))


def describe(process: GpuProcess) -> str:
    who = {True: f"your {process.name}", False: "another user's", None: "not visible from here"}[process.mine]
    return f"process {process.pid} ({who})" + (f" holds {size(process.bytes)}" if process.bytes else "")


def occupied(facts: DriverFacts, gpu: Gpu, summary: str, *evidence: str) -> Result:
    memory = listed_memory(facts, gpu) or gpu.cuda.context.value
    everyone = listed_processes(facts, gpu) or []
    processes = [process for process in everyone if process.role != "job"] or everyone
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
