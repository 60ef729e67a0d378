"""What torch's and TensorFlow's checks have in common: import errors, and whose fault a failure on the GPU is."""

import re
from typing import Any

from gpucheck.checks import cublas
from gpucheck.checks.advice.common import BARE_WORK, STARTED_TOO_EARLY, drop_from_path, framework_works_on, tell_staff
from gpucheck.checks.advice.install import replace_package
from gpucheck.checks.advice.occupancy import memory_is_short, occupied
from gpucheck.checks.base import ENVIRONMENT, Remedy, Result, fail, no_answer, seen
from gpucheck.facts import Facts
from gpucheck.facts.gpu import Gpu
from gpucheck.facts.step import Step, Task
from gpucheck.wording import quote

NAMES = {"torch": "torch", "tensorflow": "TensorFlow", "jax": "JAX"}
HARDWARE_ERRORS = re.compile(r"uncorrectable (ECC|NVLink)|ECC_UNCORRECTABLE|fallen off the bus|GPU is lost")
MEMORY_ERRORS = re.compile(r"out of memory|OUT_OF_MEMORY|ALLOC_FAILED|NOT_INITIALIZED|ResourceExhausted|INTERNAL_ERROR")
STARTUP = ("driver.gpu", "driver.module", "driver.container", "driver.library")


def import_failure(facts: Facts, name: str, step: Step[Any], task: Task) -> Result:
    package = facts.package(name)
    assert package
    if not step.broke:
        return no_answer(f"Importing {name}", step, task)
    # TensorFlow wraps the real error in pages of advice.
    errors = [line for line in step.message.splitlines()[1:] if re.match(r"\w*(Error|Exception): ", line)]
    evidence = errors[-1:] or seen(step, task)
    variables = [
        variable for variable in ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH") if variable in facts.job.variables
    ]
    suspects = [
        (variable, entry)
        for variable in variables
        for entry in facts.job.variables[variable].split(":")
        if len(entry) > 1 and entry in step.message and not package.folder.startswith(entry)
    ]
    if suspects:
        fix = f"The error names a file from {suspects[0][0]}, which shadows the one that {name} was built for. Try:"
        remedy = Remedy(ENVIRONMENT, fix, [drop_from_path(facts, *suspects[0])])
    elif package.version and "+" not in package.version:
        remedy = replace_package(facts, name, "Reinstall it.", [f"{package.distribution}=={package.version}"])
    else:
        fix = f"Reinstall {name} from where it came. This shows the whole error:"
        remedy = Remedy(ENVIRONMENT, fix, [f"{quote(facts.target.path)} -X faulthandler -c 'import {name}'"])
    how = "crashes the interpreter" if step.state == "crashed" else "fails"
    result = fail(f"`import {name}` {how}.", remedy, *evidence, brief=f"import {how}")
    result = result.softened(package.build == "cpu" and framework_works_on(facts))
    return result.following(*STARTUP) if "libcuda.so" in step.message else result


def bare_results(facts: Facts, gpu: Gpu, name: str) -> str:
    if gpu.cublas.product.ok:
        return f"cuBLAS works on the same GPU outside {NAMES[name]}, so the node is fine."
    return f"CUDA works on the same GPU outside {NAMES[name]}, so the node is fine." if gpu.cuda.memory.ok else ""


def work_failure(facts: Facts, gpu: Gpu, name: str, what: str, step: Step[Any], task: Task, remedy: Remedy) -> Result:
    """`what` completes "torch cannot ...". `remedy` applies when the fault is the environment's."""
    label, evidence = NAMES[name], seen(step, task)
    causes = (*BARE_WORK, "cublas.handle", "cublas.product") if cublas.explains_frameworks(facts, gpu) else BARE_WORK
    if not step.broke:
        result = no_answer(f"{label}'s attempt to {what}", step, task)
    elif "re-initialize CUDA in forked" in step.message:
        result = STARTED_TOO_EARLY
    elif HARDWARE_ERRORS.search(step.message):
        result = fail(
            f"{label} cannot {what}: the GPU reports a hardware error.", tell_staff("test this GPU"), *evidence
        )
    elif memory_is_short(facts, gpu) and MEMORY_ERRORS.search(step.message):
        result = occupied(facts, gpu, f"{label} cannot {what}: the GPU's memory is taken.", *evidence)
    else:
        problem = f"gets wrong results when asked to {what}" if step.state == "wrong" else f"cannot {what}"
        summary = f"{label} {problem}. {bare_results(facts, gpu, name)}".strip()
        result = fail(summary, remedy, *evidence, brief=problem)
    return result.following(*causes)
