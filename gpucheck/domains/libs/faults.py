"""Faults among the installed packages that a framework's own error bears out."""

import re

from gpucheck.domains.facts import FrameworkFacts
from gpucheck.domains.libs.facts import Wheel
from gpucheck.engine.steps import Step

FRAMEWORKS = ("torch", "tensorflow", "jax")
BUILT_FOR_OLDER_NUMPY = r"compiled using NumPy 1|_ARRAY_API not found|numpy\.dtype size changed|against ABI version"
NUMPY_ABI = re.compile(
    BUILT_FOR_OLDER_NUMPY + r"|compiled against (NumPy C-)?API version|numpy\.ndarray size changed"
    r"|numpy\._?core\.(multiarray|umath|_multiarray_umath) failed to import"
)


def import_of(facts: FrameworkFacts, name: str) -> tuple[Step[object], list[str]]:
    task = (facts.torch if name == "torch" else facts.tensorflow if name == "tensorflow" else facts.jax).imported
    return task.build, task.log


def numpy_complaints(step: Step[object], log: list[str]) -> list[str]:
    """NumPy prints its reason, and the module then raises a vaguer error. A warning in the log alone proves nothing."""
    if not step.broke or not (step.state == "crashed" or re.search(r"numpy|_ARRAY_API", step.message, re.IGNORECASE)):
        return []
    return [line.strip()[:400] for line in (*log, *step.message.splitlines()) if NUMPY_ABI.search(line)]


def cuda_major_of(wheel: str) -> int | None:
    match = re.search(r"-cu(\d\d)$", wheel)
    return int(match[1]) if match else None


def damaged_wheels(facts: FrameworkFacts, name: str) -> list[Wheel]:
    """Those of this framework's CUDA version. What happens to the others' files does it no harm."""
    package = facts.package(name)
    major = package and package.cuda_major
    wheels = facts.libs.packages.wheels.value or []
    # CUDA 13's wheels mostly have no suffix.
    return [one for one in wheels if (one.missing or one.overwritten) and (cuda_major_of(one.name) or 13) == major]


def blamed_wheels(facts: FrameworkFacts, name: str, said: str) -> list[Wheel]:
    """libnccl.so.2 is named by "ncclCommRegister" too."""

    def is_named(wheel: Wheel) -> bool:
        stems = (file.removeprefix("lib").partition(".")[0] for file in wheel.overwritten)
        return any(file in said for file in wheel.missing) or any(stem.lower() in said.lower() for stem in stems)

    return list(filter(is_named, damaged_wheels(facts, name)))


def complaint_of(facts: FrameworkFacts, name: str) -> str:
    """The error of its first failure, unless a retry has found another cause."""
    retry = facts.libs.retries.get(name)
    return retry.error if retry and not retry.cure else ""


def causes_in_libs(facts: FrameworkFacts, name: str, step_name: str, step: Step[object], log: list[str]) -> list[str]:
    """The libs checks that report this failure in its place."""
    if facts.libs.cure_for(name, step_name):
        return ["libs.shadowing"]
    if step_name == "build" and numpy_complaints(step, log):
        return ["libs.numpy"]
    said = "\n".join([step.message, *log[-20:]]) if step_name == "devices" else step.message
    return (
        ["libs.wheels"]
        if blamed_wheels(facts, name, said) and blamed_wheels(facts, name, complaint_of(facts, name))
        else []
    )
