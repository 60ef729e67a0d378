"""Why CUDA shows fewer GPUs than the job needs."""

from gpucheck.domains.cuda.mask import VARIABLE, Mask
from gpucheck.domains.driver import checks as driver
from gpucheck.domains.facts import DriverFacts
from gpucheck.domains.gpu.unstarted import unstarted_gpus
from gpucheck.engine.results import ENVIRONMENT, Remedy, Result, ask_staff, fail
from gpucheck.schedulers import scheduler_of
from gpucheck.wording import count

NO_GPU_MASKS = ("", "NoDevFiles", "-1", "10000")  # how schedulers say that a job has no GPU


def mend_mask(facts: DriverFacts) -> Remedy:
    """Under a scheduler the mask is never to be unset, since it may be all that keeps the job off others' GPUs."""
    if facts.job.granted_gpus or facts.job.scheduler:
        fix = f"The scheduler sets {VARIABLE} for you. "
        fix += "Remove the line that overrides it from your job script or profile."
        if 0 < (shown := facts.cuda.init.value or 0) < facts.job.gpus:
            fix += f" If the job uses fewer on purpose, say so with --gpus {shown}."
        return Remedy(ENVIRONMENT, fix)
    fix = "Name GPUs that exist, each once (nvidia-smi -L lists them), or show all:"
    return Remedy(ENVIRONMENT, fix, [f"unset {VARIABLE}"])


def request_gpus(facts: DriverFacts, wanted: int | None = None) -> Remedy:
    return Remedy(ENVIRONMENT, *scheduler_of(facts.job).request_gpus(facts.job, wanted or facts.job.gpus))


def grant_is_doubtful(facts: DriverFacts) -> bool:
    """Whether what passes for the grant looks like the user's own mask.

    A lost GPU leaves its device file, and makes the last number invalid rather than one far beyond.
    """
    job, reachable, files = facts.job, facts.nvml.count.value or 0, driver.gpu_files(driver.node_of(facts))
    if not scheduler_of(job).grants_by_mask:
        return False
    beyond = [int(entry) for entry in job.assigned_gpus if entry.isdecimal() and int(entry) >= reachable]
    return min(beyond, default=reachable) > reachable or ("withheld" in files and files.count("ok") <= reachable)


def grant_is_missing(facts: DriverFacts, mask: Mask | None) -> bool:
    """Whether the mask is the scheduler's own, and names a GPU that the driver does not have."""
    job, reachable = facts.job, facts.nvml.count.value
    if not (mask and mask.problem and job.assigned_gpus and mask.names == job.assigned_gpus):
        return False
    # Behind a fence the GPUs are numbered from 0 again, so the scheduler's numbers are the user's mistake there.
    fenced = driver.node_of(facts).may_hide_gpus or reachable == job.granted_gpus
    return mask.value.startswith("GPU-") or not fenced


def too_few(facts: DriverFacts, shown: int, mask: Mask | None) -> Result:
    job, reachable = facts.job, facts.nvml.count.value
    needs = f"{count(shown, 'GPU')}, and the job needs {job.gpus} ({job.gpus_from})"
    summary = f"CUDA shows {needs if shown else 'no GPU'}."
    evidence = [f"{mask}: {mask.problem}" if mask.problem else str(mask)] if mask else []
    evidence += [f"NVML lists {count(reachable, 'GPU')}"] if reachable is not None else []
    files = driver.gpu_files(driver.node_of(facts))
    fenced_off = reachable == 0 or (bool(files) and "ok" not in files)

    def because(reason: str, remedy: Remedy) -> Result:
        return fail(f"{summary} {reason}", remedy, *evidence, brief=f"{shown} of {count(job.gpus, 'GPU')} visible")

    emptied = job.scheduler and mask and mask.value in NO_GPU_MASKS
    if not job.granted_gpus and (emptied or (fenced_off and (job.scheduler or "withheld" in files))):
        return because("This node has GPUs, but none was requested.", request_gpus(facts))
    if job.granted_gpus and job.granted_gpus < job.gpus:
        return because(f"The job requested only {job.granted_gpus}.", request_gpus(facts))
    if driver.node_of(facts).container and 0 < len(files) < job.gpus and shown == len(files):
        remedy = Remedy(ENVIRONMENT, f"Start the container with {count(job.gpus, 'GPU')}, on a node that has them.")
        return because("The container was given no more.", remedy)
    has_mig = any(gpu.mig.value for gpu in facts.nvml_gpus)
    if job.granted_gpus and not has_mig and not grant_is_doubtful(facts):
        all_are_this_tasks = job.local_ranks == 1 or len(job.assigned_gpus) >= job.gpus
        if reachable is not None and reachable < job.gpus and all_are_this_tasks:
            return because("The driver has fewer than the scheduler granted.", ask_staff("find the missing GPUs"))
        if grant_is_missing(facts, mask):
            return because("The driver lacks a GPU that the scheduler granted.", ask_staff("find the missing GPUs"))
    unstarted = unstarted_gpus(facts)
    if unstarted and reachable is not None and reachable < job.gpus <= reachable + unstarted.count:
        evidence += unstarted.evidence
        return because("The driver failed to start the rest.", ask_staff("look into the kernel log, and reboot it"))
    mask_hides = mask and (mask.problem or mask.entries < job.gpus or "MIG-" in mask.value or reachable is None)
    if mask_hides and reachable != 0:
        return because(f"{VARIABLE} hides the {'rest' if shown else 'GPUs'}.", mend_mask(facts))
    if has_mig and not shown:
        return because("MIG is on, and no instance is available.", ask_staff("create MIG instances or turn MIG off"))
    if shown and (reachable is None or reachable < job.gpus or has_mig):
        return because("That is all there is here.", request_gpus(facts))
    return because("The driver does not offer this node's GPUs.", ask_staff("check the GPUs and the kernel log"))
