"""What the frameworks' checks have in common: import errors, and whose fault a failure on the GPU is."""

import re
from dataclasses import replace
from typing import Any

from msgspec.structs import asdict

from gpucheck.domains.cublas import checks as cublas
from gpucheck.domains.cuda.facts import EXCLUSIVE_MODE
from gpucheck.domains.driver.remedies import BARE_WORK, STARTED_TOO_EARLY, gpu_is_used
from gpucheck.domains.facts import DriverFacts, FrameworkFacts, Gpu
from gpucheck.domains.gpu.inventory import HARDWARE
from gpucheck.domains.libs.faults import causes_in_libs, complaint_of
from gpucheck.domains.libs.shadowing import places, proven_remedy, ruled_out
from gpucheck.domains.occupancy.occupants import memory_before_us, memory_is_short, occupied
from gpucheck.domains.packages.broken import known_cause, likeliest_cause, proven_cause, show_whole_error
from gpucheck.engine.results import Remedy, Result, ask_staff, evidence_from, fail, no_answer
from gpucheck.engine.steps import Step, Task

NAMES = {"torch": "torch", "tensorflow": "TensorFlow", "jax": "JAX"}
HARDWARE_ERRORS = re.compile(r"uncorrectable (ECC|NVLink)|ECC_UNCORRECTABLE|fallen off the bus|GPU is lost")
OUT_OF_MEMORY = re.compile(r"out of memory|OUT_OF_MEMORY|ALLOC_FAILED|ResourceExhausted")
HOST_SHORTAGE = re.compile(
    r"Resource temporarily unavailable|Too many open files|Cannot allocate memory|MemoryError|bad_alloc|OS call failed"
    r"|can't start new thread|(?i:pthread_create|thread creation)|failed to map segment"
)
LIBRARY_START = re.compile(r"NOT_INITIALIZED|INTERNAL_ERROR")
# The signatures of errors that another build of the framework would meet too.
NOT_THE_BUILDS_FAULT = ("host.", "memory.host_", "libs.mkl_", "libs.openmp_twice", "cublas.deterministic")
STARTUP = ("driver.gpu", "driver.module", "driver.container", "driver.library")


def last_error_line(message: str) -> list[str]:
    """TensorFlow wraps the real error in pages of advice."""
    errors = [line for line in message.splitlines()[1:] if re.match(r"\w*(Error|Exception): ", line)]
    return [line[:400] for line in errors[-1:]] or evidence_from(Step(message=message))


def work_of(facts: FrameworkFacts, gpu: Gpu, name: str) -> Task:
    return facts.jax.gpus.get(gpu.id, Task()) if name == "jax" else gpu.torch if name == "torch" else gpu.tensorflow


def diagnosed(facts: FrameworkFacts, name: str, step_name: str, result: Result) -> Result:
    """Gives a failure the fix that its diagnosis calls for. On the GPU the check's own commands outrank a guess."""
    diagnosis, error = facts.libs.diagnosis_of(name, step_name), complaint_of(facts, name)
    if step_name in ("build", "numpy") or not result.commands:
        cause = likeliest_cause(facts, name, diagnosis, error)
    else:
        cause = proven_cause(facts, name, diagnosis, error)
        if not cause and diagnosis.known and diagnosis.known.id.startswith(NOT_THE_BUILDS_FAULT):
            cause = known_cause(facts, name, diagnosis)
    if cause is None:
        return result
    evidence = [*result.evidence, *cause.evidence]
    return replace(result, evidence=evidence, fix=cause.remedy.fix, commands=cause.remedy.commands)


def explained(facts: FrameworkFacts, name: str, step: Step[Any], task: Task, result: Result) -> Result:
    """Adds to a failure of the environment what the retries showed, and defers to the libs check that knows why."""
    step_name = next((key for key, value in asdict(task).items() if value is step), "")
    result = result.following(*causes_in_libs(facts, name, step_name, step, task.log), *result.follows)
    if cure := facts.libs.cure_for(name, step_name):
        remedy = proven_remedy(facts, cure)
        evidence = [*result.evidence, f"it works without {places(cure)}"]
        return replace(result, evidence=evidence, fix=remedy.fix, commands=remedy.commands)
    result = diagnosed(facts, name, step_name, result)
    return replace(result, evidence=[*result.evidence, *ruled_out(facts, name)])


def import_failure(facts: FrameworkFacts, name: str, step: Step[Any], task: Task) -> Result:
    package = facts.package(name)
    assert package
    if not step.broke:
        return no_answer(f"Importing {name}", step, task)
    evidence = evidence_from(step, task) if step.state == "crashed" else last_error_line(step.message)
    remedy = show_whole_error(facts, f"import {name}")
    how = "crashes the interpreter" if step.state == "crashed" else "fails"
    result = fail(f"`import {name}` {how}.", remedy, *evidence, brief=f"import {how}")
    result = result.softened(package.build == "cpu" and gpu_is_used(facts))
    return explained(facts, name, step, task, result.following(*STARTUP) if "libcuda.so" in step.message else result)


def bare_results(gpu: Gpu, name: str) -> str:
    if not gpu.cuda.memory.ok or any(step.state == "wrong" for step in gpu.cuda.steps + gpu.cublas.steps):
        return ""
    library = "cuBLAS" if gpu.cublas.product.ok else "CUDA"
    return f"{library} works on the same GPU outside {NAMES[name]}, so the node is fine."


def works_on_a_twin(facts: FrameworkFacts, gpu: Gpu, name: str, step: Step[Any], task: Task) -> bool:
    """The same packages did this very step on another GPU of the same model."""
    position = next(number for number, one in enumerate(task.steps) if one is step)
    twins = (other for other in facts.gpus if other is not gpu and other.name == gpu.name)
    return any(same.ok for twin in twins for same in work_of(facts, twin, name).steps[position : position + 1])


def is_taken(facts: DriverFacts, gpu: Gpu, message: str) -> bool:
    memory = memory_before_us(facts, gpu)
    mostly_full = bool(memory and memory.free < memory.total / 2)
    exclusive = bool(gpu.device and gpu.device.compute_mode == EXCLUSIVE_MODE)
    return bool(
        (mostly_full and OUT_OF_MEMORY.search(message))
        or (memory_is_short(facts, gpu) and LIBRARY_START.search(message))
        or (exclusive and "busy or unavailable" in message)
    )


def unlike_its_twin(label: str, what: str, said: str, evidence: list[str]) -> Result:
    if OUT_OF_MEMORY.search(said) or HOST_SHORTAGE.search(said):  # strikes whichever of our processes comes last
        summary = f"{label} ran short of memory, threads or files when it tried to {what}, but not on every GPU."
        fix = "Look at the job's memory limit, ulimit -u and ulimit -n, and run again when nothing else uses the GPUs."
        return Result("unknown", summary, evidence, fix=fix)
    summary = f"{label} fails to {what} on this GPU, and succeeds on another of the same model."
    return fail(summary, ask_staff("test this GPU"), *evidence, brief="fails on one GPU and not on its twin")


def work_failure(
    facts: FrameworkFacts, gpu: Gpu, name: str, what: str, step: Step[Any], task: Task, remedy: Remedy
) -> Result:
    """`what` completes "torch cannot ...". `remedy` applies when the fault is the environment's."""
    label, evidence = NAMES[name], evidence_from(step, task)
    causes: tuple[str, ...] = BARE_WORK
    if cublas.explains_frameworks(facts, gpu):
        causes += ("cublas.handle", "cublas.product")
    if "re-initialize CUDA in forked" in step.message:
        return STARTED_TOO_EARLY
    if not step.broke:
        result = no_answer(f"{label}'s attempt to {what}", step, task)
    elif HARDWARE_ERRORS.search(step.message):
        result = fail(
            f"{label} cannot {what}: the GPU reports a hardware error.", ask_staff("test this GPU"), *evidence
        )
        causes += HARDWARE
    elif is_taken(facts, gpu, step.message):
        result = occupied(facts, gpu, f"{label} cannot {what}: something else has the GPU or its memory.", *evidence)
    elif works_on_a_twin(facts, gpu, name, step, task):
        result, causes = unlike_its_twin(label, what, "\n".join([step.message, *evidence]), evidence), causes + HARDWARE
    else:
        problem = f"gets wrong results when asked to {what}" if step.state == "wrong" else f"cannot {what}"
        summary = f"{label} {problem}. {bare_results(gpu, name)}".strip()
        return explained(facts, name, step, task, fail(summary, remedy, *evidence, brief=problem).following(*causes))
    return result.following(*causes)
