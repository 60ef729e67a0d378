"""Real work on every visible GPU through the driver alone."""

from collections import Counter
from typing import Any

from gpucheck.domains.cuda.facts import EXCLUSIVE_MODE, PROHIBITED_MODE
from gpucheck.domains.cuda.mask import VARIABLE, job_mask
from gpucheck.domains.cuda.probes import CUDA_WORK
from gpucheck.domains.cuda.visibility import mend_mask, too_few
from gpucheck.domains.driver import checks as driver
from gpucheck.domains.driver.remedies import STARTED_TOO_EARLY, no_nvidia_work
from gpucheck.domains.facts import EACH_GPU, DriverFacts, Gpu
from gpucheck.domains.gpu.inventory import HARDWARE, is_unlicensed
from gpucheck.domains.occupancy.occupants import (
    memory_is_short,
    occupied,
    only_this_job_is_listed,
    under_mps,
    was_mostly_free,
)
from gpucheck.engine.check import check
from gpucheck.engine.results import (
    ENVIRONMENT,
    SITE,
    Remedy,
    Result,
    ask_staff,
    evidence_from,
    fail,
    no_answer,
    passed,
    skip,
    warn,
)
from gpucheck.engine.steps import Step
from gpucheck.schedulers import option_hint
from gpucheck.wording import count

OUT_OF_MEMORY, NOT_INITIALIZED, UNAVAILABLE, JIT_MISSING, JIT_DISABLED = 2, 3, 46, 221, 223
NOTHING_VISIBLE, SYSTEM_CALL_FAILED = (100, 101), 304
PTX_REFUSED = (200, 209, 218, 222)
MPS_ERRORS = range(805, 811)
NOT_LICENSED, NOT_SUPPORTED = 102, 801
GET_A_LICENCE = ask_staff("check that nvidia-gridd gets a licence from its server")
LIFT_ADDRESS_LIMIT = Remedy(
    ENVIRONMENT,
    "CUDA reserves far more address space than it uses. Lift the job's virtual memory limit:",
    ["ulimit -v unlimited"],
)


def own_doing(facts: DriverFacts, step: Step[Any]) -> Remedy | None:
    """Driver errors that the job's own settings bring about."""
    if step.code == OUT_OF_MEMORY and driver.node_of(facts).address_space_limited:
        return LIFT_ADDRESS_LIMIT
    if step.code == SYSTEM_CALL_FAILED:
        fix = (
            "The system refused CUDA a call. Look at the job's limits on processes and open files, and at any sandbox "
            "or container around it. If they are generous, tell cluster staff."
        )
        return Remedy(ENVIRONMENT, fix, ["ulimit -u -n"])
    if step.code in MPS_ERRORS and "CUDA_MPS_PIPE_DIRECTORY" in facts.job.variables:
        return Remedy(ENVIRONMENT, "Restart your MPS daemon, or do without it:", ["unset CUDA_MPS_PIPE_DIRECTORY"])
    return ask_staff("check its MPS service") if step.code in MPS_ERRORS else None


def unlicensed(step: Step[Any]) -> Result:
    summary = "This virtual GPU has no licence, so CUDA refuses to work on it."
    return fail(summary, GET_A_LICENCE, *evidence_from(step), brief="the vGPU has no licence")


@check("cuda.init", "CUDA starts", after=[driver.access], unless=[no_nvidia_work])
def init(facts: DriverFacts) -> Result:
    """Calls cuInit. A driver call that hangs for 60 seconds fails, since the job would hang too."""
    step = facts.cuda.init if not facts.cuda.version.stuck else facts.cuda.version
    if step.ok:
        return passed("cuInit succeeded.")
    if not step.broke:
        return no_answer("Starting CUDA", step, facts.cuda)
    if (step.code == NOT_INITIALIZED or step.state == "crashed") and facts.cuda.loaded_before.value:
        return STARTED_TOO_EARLY
    if step.code in NOTHING_VISIBLE:
        return too_few(facts, 0, job_mask(facts)).following("cuda.visible")
    if facts.job.passive and step.code in (OUT_OF_MEMORY, UNAVAILABLE, *MPS_ERRORS):
        summary = "CUDA does not start, in a way that other jobs on the node can cause."
        return Result("unknown", summary, evidence_from(step), fix="Check again when the node is idle.").following(
            *HARDWARE
        )
    if step.code == NOT_LICENSED:
        return unlicensed(step)
    own = own_doing(facts, step)
    remedy = own or ask_staff("check this one's driver and kernel log")
    how = {"hung": "hangs", "crashed": "crashes"}.get(step.state, "fails")
    return fail(f"The driver {how} when CUDA starts.", remedy, *evidence_from(step, facts.cuda)).following(
        "driver.uvm", "driver.fabric", *(() if own else HARDWARE)
    )


@check("cuda.visible", "CUDA shows as many GPUs as the job needs", after=[driver.access], unless=[no_nvidia_work])
def visible(facts: DriverFacts) -> Result:
    """Compares the driver's count with --gpus or the scheduler's grant, and explains a shortfall from
    CUDA_VISIBLE_DEVICES (empty, out of range, duplicate, UUID, MIG) or the job's request."""
    step, mask = facts.cuda.init, job_mask(facts)
    if not step.ok and step.code not in NOTHING_VISIBLE:
        return skip("CUDA did not start.").following("cuda.init")
    shown = step.value or 0
    if mask and 0 < shown < (instances := mask.value.count("MIG-")) and facts.job.gpus <= instances:
        summary = f"One process can use only {shown} of the job's {instances} MIG instances, so only that was tried."
        remedy = Remedy(ENVIRONMENT, f"Start one process per instance, each with its own UUID in {VARIABLE}.")
        return warn(summary, remedy, brief=f"{shown} of {instances} MIG instances tried")
    if shown < facts.job.gpus:
        result = too_few(facts, shown, mask)
        return result.following(*HARDWARE, "gpu.mig", "gpu.count") if result.owner == SITE else result
    if mask and shown < mask.entries:
        reason = mask.problem or "CUDA does not accept them all"
        result = warn(f"{mask} names {mask.entries} GPUs, and CUDA shows {shown}: {reason}.", mend_mask(facts))
        return result if mask.problem else result.following("gpu.present", "gpu.mig")
    models = Counter(gpu.name for gpu in facts.gpus if gpu.device)
    brief = ", ".join(f"{number} x {name}" for name, number in models.items())
    return passed(f"CUDA shows {count(shown, 'GPU')}.", *([str(mask)] if mask else []), brief=brief or None)


def gpu_fault(facts: DriverFacts, gpu: Gpu, step: Step[Any], doing: str) -> Result:
    """A step of the bare work that did not succeed. No framework is involved, so it is not the user's packages."""
    if not step.broke:
        return no_answer(doing, step, gpu.cuda).following(*HARDWARE)
    if step.code == NOT_LICENSED or (step.code in (UNAVAILABLE, NOT_SUPPORTED) and is_unlicensed(facts, gpu)):
        return unlicensed(step)
    if (remedy := own_doing(facts, step)) and not memory_is_short(facts, gpu):
        return fail(f"{doing} fails.", remedy, *evidence_from(step))
    if step.code == OUT_OF_MEMORY and was_mostly_free(facts, gpu):
        how = option_hint("memory", facts.job)
        fix = f"CUDA needs host memory too. Request more{how}, and tell cluster staff if that does not help."
        summary = f"{doing} runs out of memory, though the GPU's own is free."
        return fail(summary, Remedy(ENVIRONMENT, fix), *evidence_from(step)).following(*HARDWARE)
    if step.code == OUT_OF_MEMORY:
        return occupied(facts, gpu, f"{doing} fails because the GPU's memory is taken.", *evidence_from(step))
    how = {"hung": "hangs", "crashed": "crashes the process", "wrong": "gives wrong results"}.get(step.state, "fails")
    where = [f"{gpu.name} at {gpu.device.bus_id}, {gpu.id}"] if gpu.device else []
    refused = step.code in (UNAVAILABLE, NOT_SUPPORTED)  # a setting, or a virtual GPU's profile
    request = "check how this GPU is set up" if refused else "reset or replace this GPU"
    result = fail(f"{doing} {how}.", ask_staff(request), *evidence_from(step, gpu.cuda), *where)
    return result.following(*HARDWARE)


@check("cuda.context", "A context can be created on each GPU", needs=[CUDA_WORK], after=[init], scope=EACH_GPU)
def context(facts: DriverFacts, gpu: Gpu) -> Result:
    """Tells a full GPU, an exclusive one that is in use, a prohibited one and a broken one apart."""
    step = gpu.cuda.context if gpu.device else gpu.cuda.device
    if step.ok:
        return passed("A context was created.", brief="context")
    mode = gpu.device and gpu.device.compute_mode
    if step.state == "error" and mode == PROHIBITED_MODE:
        return fail(
            "The GPU's compute mode is Prohibited.", ask_staff("set its compute mode to Default"), *evidence_from(step)
        )
    if step.code == UNAVAILABLE and mode == EXCLUSIVE_MODE:
        if facts.job.local_ranks > 1 and only_this_job_is_listed(facts, gpu):
            summary = "The GPU is in exclusive mode, and another of this job's ranks seems to have it."
            fix = "Run gpucheck once on each node, before the ranks start."
            return Result("unknown", summary, evidence_from(step), fix=fix).following(*HARDWARE)
        return occupied(
            facts, gpu, "The GPU is in exclusive mode, and another process already has it.", *evidence_from(step)
        )
    if step.state == "hung" and under_mps(facts, gpu):
        fix = "MPS queues a client while another user's server has the GPU. Try again later."
        return Result("unknown", "The context is still waiting, under MPS.", evidence_from(step), fix=fix).following(
            *HARDWARE
        )
    return gpu_fault(facts, gpu, step, "Creating a context")


@check("cuda.memory", "Data survives a copy to each GPU and back", after=[context], scope=EACH_GPU)
def memory(facts: DriverFacts, gpu: Gpu) -> Result:
    """Allocates 4 MiB, copies random bytes there and back, and compares them."""
    if gpu.cuda.memory.ok:
        return passed("Random data came back unchanged.", brief="memory")
    return gpu_fault(facts, gpu, gpu.cuda.memory, "Copying data to the GPU and back")


@check("cuda.kernel", "A small kernel runs on each GPU, with the right result", after=[memory], scope=EACH_GPU)
def kernel(facts: DriverFacts, gpu: Gpu) -> Result:
    """The driver compiles an embedded PTX kernel. A missing or disabled JIT is a warning and blocks nothing."""
    step = gpu.cuda.kernel
    if step.ok:
        return passed("The kernel's output is right.", brief="kernel")
    if step.code not in (JIT_MISSING, JIT_DISABLED, *PTX_REFUSED):
        return gpu_fault(facts, gpu, step, "Running a kernel")
    switches = [name for name in ("CUDA_DISABLE_PTX_JIT", "CUDA_DISABLE_JIT") if name in facts.job.variables]
    if switches:
        remedy = Remedy(ENVIRONMENT, "Turn the JIT back on, unless you meant this:", [f"unset {' '.join(switches)}"])
    elif driver.node_of(facts).container:
        remedy = Remedy(ENVIRONMENT, "Have the container runtime pass in the host's libnvidia-ptxjitcompiler.")
    else:
        remedy = Remedy(SITE, "If your job needs it, ask cluster staff to check the driver's libnvidia-ptxjitcompiler.")
    summary = (
        "The driver cannot compile PTX, so no kernel was tried. Code built for this GPU's architecture is unaffected."
    )
    return warn(summary, remedy, *evidence_from(step), brief="the driver's PTX JIT is unavailable")
