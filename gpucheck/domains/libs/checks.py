"""The libraries and packages around the frameworks: which copies they really use, and whether those fit."""

import re
from collections.abc import Iterator

from gpucheck.domains.cuda.probes import CUDA_WORK
from gpucheck.domains.driver.remedies import gpu_is_used
from gpucheck.domains.extensions.builds import fitting_extension
from gpucheck.domains.facts import FrameworkFacts
from gpucheck.domains.frameworks.failures import NAMES, diagnosed, last_error_line
from gpucheck.domains.frameworks.probes import LIBRARIES
from gpucheck.domains.gpu.probes import DRIVER
from gpucheck.domains.libs.facts import Cure, Dependant, Mapped, Wheel
from gpucheck.domains.libs.faults import (
    BUILT_FOR_OLDER_NUMPY,
    FRAMEWORKS,
    blamed_wheels,
    complaint_of,
    damaged_wheels,
    import_of,
    numpy_complaints,
)
from gpucheck.domains.libs.probes import FRAMEWORK_PROBES, PACKAGES
from gpucheck.domains.libs.shadowing import SHADOWING, places, proven_remedy, removes
from gpucheck.domains.packages.broken import is_met, show_whole_error
from gpucheck.domains.packages.changes import Change
from gpucheck.domains.packages.facts import DamagedPackage
from gpucheck.domains.packages.install import change_packages, reinstall_packages
from gpucheck.domains.python import checks as job
from gpucheck.domains.python.facts import Package
from gpucheck.domains.torch.facts import TorchBuild
from gpucheck.domains.torch.wheels import COMPANIONS, FIRST_TORCH_FOR_NUMPY_2, pair
from gpucheck.engine.check import check
from gpucheck.engine.probe_spec import AnyProbe
from gpucheck.engine.results import Remedy, Result, evidence_from, fail, no_answer, passed, skip, warn
from gpucheck.engine.steps import Task
from gpucheck.wording import count, listed

LABELS = {"cublas": "cuBLAS", "cublasLt": "cuBLASLt", "cudnn": "cuDNN", "nccl": "NCCL", "stdc++": "libstdc++"}
FAILED_TO = {
    "build": "import",
    "numpy": "exchange arrays with NumPy",
    "devices": "find the GPU",
    "cudnn": "accept its cuDNN",
}
MOST_SHOWN = 4


def installed(facts: FrameworkFacts) -> list[str]:
    return [name for name in FRAMEWORKS if facts.package(name)]


def _first_frameworks_work(facts: FrameworkFacts) -> list[AnyProbe]:
    return [next((one for one in FRAMEWORK_PROBES if facts.package(one.name)), FRAMEWORK_PROBES[0]).work]


def no_framework(facts: FrameworkFacts) -> Result | None:
    missing = facts.target.survey.environment.ok and not installed(facts)
    return skip("No framework is installed.", "no framework") if missing else None


def may_be_unused(facts: FrameworkFacts, name: str) -> bool:
    package = facts.package(name)
    return bool(package and package.build == "cpu" and gpu_is_used(facts))


def describe(name: str, library: Mapped) -> str:
    label = " ".join(filter(None, (LABELS.get(library.name, library.name), library.version)))
    source = library.source + (f", module {library.module}" if library.module else "")
    return f"{NAMES[name]} uses {label}: {library.path} ({source})"


def shadowed(facts: FrameworkFacts, names: list[str], cure: Cure) -> Result:
    """`names` are the frameworks that this cure mends."""
    retries = {name: facts.libs.retries[name] for name in names}
    cannot = listed(
        [f"{NAMES[name]} cannot {FAILED_TO.get(one.step, 'work on the GPU')}" for name, one in retries.items()]
    )
    evidence = list(dict.fromkeys(line for retry in retries.values() for line in last_error_line(retry.error)[:1]))
    for name in names:
        evidence += [describe(name, one) for one in facts.libs.mapped.get(name, []) if removes(cure, one.path)][
            :MOST_SHOWN
        ]
    evidence += [
        f"{one.entry} hides other copies of {listed(one.holds)}"
        for one in cure.suspects
        if one.holds and one.source != "old libstdc++"
    ]
    brief = f"{cure.suspects[0].source} breaks {listed([NAMES[name] for name in names])}"
    result = fail(f"{cannot} because of {places(cure)}.", proven_remedy(facts, cure), *evidence, brief=brief)
    result = result.softened(all(one.step == "cudnn" or may_be_unused(facts, name) for name, one in retries.items()))
    driver = facts.cuda.library.value
    return result.following("driver.library") if driver and removes(cure, driver.path) else result


@check(
    SHADOWING,
    "Nothing takes the place of a framework's own libraries and breaks it",
    needs=[LIBRARIES, *DRIVER, CUDA_WORK],
    after=[job.python],
    unless=[no_framework],
    reproduced_by=_first_frameworks_work,
)
def shadowing(facts: FrameworkFacts) -> Iterator[Result]:
    """Lists the cuBLAS, cuDNN, NCCL, nvJitLink, cudart and libstdc++ that each framework really mapped, and what put
    them there. When an import or the work on a GPU fails, it is repeated without the likeliest entries of LD_PRELOAD,
    LD_LIBRARY_PATH and PYTHONPATH, and without ~/.local. Only a change that made it work is reported: a system CUDA
    that does no harm is no finding."""
    cures = {name: retry.cure for name, retry in facts.libs.retries.items() if retry.cure}
    for name, cure in cures.items():
        alike = [other for other in cures if cures[other].changes == cure.changes]
        if name == alike[0]:
            yield shadowed(facts, alike, cure)
    if cures:
        return
    looked_at = [name for name in FRAMEWORKS if name in facts.libs.mapped]
    if not looked_at:
        yield skip("No framework got far enough to list its libraries.", "no framework was imported")
        return
    versions = {LABELS[name]: facts.libs.version_of(name) for name in ("cudnn", "nccl")}
    yield passed(
        f"Nothing was found to harm the libraries of {listed([NAMES[name] for name in looked_at])}.",
        *(describe(name, library) for name in looked_at for library in facts.libs.mapped[name]),
        brief=", ".join(f"{label} {version}" for label, version in versions.items() if version) or "no conflicts",
    )


def damage(wheel: Wheel) -> str:
    if wheel.overwritten:
        file, other = next(iter(wheel.overwritten.items()))
        return f"{other} has overwritten {file} of {wheel.name} {wheel.version}"
    return f"{wheel.missing[0]} of {wheel.name} {wheel.version} is gone"


@check(
    "libs.wheels",
    "NVIDIA's wheels for different CUDA versions have not overwritten each other",
    needs=[PACKAGES, LIBRARIES],
    after=[job.python],
    unless=[no_framework],
)
def wheels(facts: FrameworkFacts) -> Result:
    """The cu11, cu12 and cu13 wheels of cuDNN or NCCL install the same files: the last one wins, and removing one
    takes the other's files. Warns when a framework is left with another CUDA version's file, and fails when its own
    error names that library. Wheels that only lie side by side are no finding."""
    task = facts.libs.packages
    if not task.wheels.ok:
        return no_answer("Reading the records of NVIDIA's wheels", task.wheels, task)
    blamed = {name: blamed_wheels(facts, name, complaint_of(facts, name)) for name in installed(facts)}
    replaced = {name: [one for one in damaged_wheels(facts, name) if one.overwritten] for name in blamed}
    name = next((name for found in (blamed, replaced) for name in found if found[name]), None)
    if name is None:
        return passed("No framework's libraries have been overwritten by another CUDA version's.")
    mend = blamed[name] + [one for one in replaced[name] if one not in blamed[name]]
    rivals = {other for wheel in mend for other in wheel.overwritten.values()}
    majors = {package.cuda_major for package in map(facts.package, installed(facts)) if package and package.cuda_major}
    if rivals and len(majors) > 1:
        advice = "Give each CUDA version's frameworks an environment of their own. To put its files back here:"
    else:
        advice = "Put its own files back."
    remedy = reinstall_packages(facts, name, advice, [DamagedPackage(one.name, one.version, {}) for one in mend])
    evidence = list(map(damage, mend[:MOST_SHOWN]))
    if blamed[name]:
        summary = f"{NAMES[name]} fails, because NVIDIA's wheels that it needs are damaged."
        return fail(
            summary,
            remedy,
            *last_error_line(complaint_of(facts, name))[:1],
            *evidence,
            brief="NVIDIA's wheels are damaged",
        )
    summary = f"{NAMES[name]} is left with libraries that were built for another CUDA version."
    return warn(summary, remedy, *evidence, brief="wheels of two CUDA versions clash")


def numpy_misfit(facts: FrameworkFacts, name: str, cannot: str, complaints: list[str], too_new: bool) -> Result:
    version = facts.libs.packages.numpy.value
    if too_new and pair(version or "2") >= (2, 0):
        advice = f"Go back to NumPy 1, or move to a newer {NAMES[name]}."
        remedy = change_packages(facts, name, advice, Change("numpy", ["numpy<2"]))
    elif complaints and not too_new and version:
        newer = f"numpy>={pair(version)[0]}.{pair(version)[1] + 1}"
        remedy = change_packages(facts, name, "Install a newer NumPy.", Change("numpy", [newer]))
    else:
        remedy = show_whole_error(facts, "import torch; torch.ones(1).numpy()" if name == "torch" else f"import {name}")
    numpy = f"NumPy {version}" if version else "the installed NumPy"
    evidence = complaints[:1] or evidence_from(facts.libs.numpy)
    result = fail(
        f"{NAMES[name]} cannot {cannot} {numpy}.", remedy, *evidence, brief=f"{numpy} does not fit {NAMES[name]}"
    )
    return result.softened(may_be_unused(facts, name))


@check(
    "libs.numpy",
    "The frameworks work with the installed NumPy",
    needs=[PACKAGES, LIBRARIES],
    after=[job.python],
    unless=[no_framework],
    reproduced_by=_first_frameworks_work,
)
def numpy(facts: FrameworkFacts) -> Result:
    """Passes an array from torch to NumPy and back, which torch before 2.3 cannot do with NumPy 2 although it imports.
    Also fails when a framework's import stops at a module that was built for another NumPy."""
    for name in installed(facts):
        complaints = numpy_complaints(*import_of(facts, name))
        if complaints and not facts.libs.cure_for(name, "build"):
            too_new = bool(re.search(BUILT_FOR_OLDER_NUMPY, "\n".join(complaints)))
            return numpy_misfit(facts, name, "be imported with", complaints, too_new)
    step, torch = facts.libs.numpy, facts.torch.imported.build.value
    if torch and step.broke:
        complaints = numpy_complaints(step, facts.torch.imported.log)
        old_torch = pair(torch.version) < FIRST_TORCH_FOR_NUMPY_2 and pair(facts.libs.packages.numpy.value or "") >= (
            2,
            0,
        )
        too_new = old_torch or bool(re.search(BUILT_FOR_OLDER_NUMPY, "\n".join(complaints)))
        result = numpy_misfit(facts, "torch", "exchange arrays with", complaints, too_new)
        if not (too_new or complaints):
            result = diagnosed(facts, "torch", "numpy", result)
        return result.following(SHADOWING) if facts.libs.cure_for("torch", "numpy") else result
    if torch and not step.ok:
        return no_answer("Passing an array between torch and NumPy", step, Task())
    if torch and step.value:
        return passed(f"torch exchanges arrays with NumPy {step.value}.", brief=f"NumPy {step.value}")
    if importers := [NAMES[name] for name in ("tensorflow", "jax") if import_of(facts, name)[0].ok]:
        return passed(f"The installed NumPy loads in {listed(importers)}.")
    return skip("NumPy is not installed." if torch else "No framework was imported to try NumPy with.")


def unmet(dependants: list[Dependant], torch: str, markers: dict[str, str]) -> Iterator[Dependant]:
    verdicts = {text: is_met(text, torch, markers) for text in {one.requires for one in dependants}}
    return (one for one in dependants if not verdicts[one.requires])


def _releases_that_accept(facts: FrameworkFacts, torch: Package, misfits: list[Dependant]) -> Remedy:
    build = TorchBuild(torch.version or "", torch.cuda)
    is_published = torch.build in ("cuda", "cpu") and re.fullmatch(r"[\d.]+(\+\w+)?", build.version)
    versions = {one.name: one.version for one in misfits[:MOST_SHOWN]}
    # torch's own companions must also have its CUDA version, which their requirements do not say.
    companions = [name for name in versions if name in COMPANIONS and is_published]
    changes = [fitting_extension(facts, name, build) for name in companions]
    if others := [name for name in versions if name not in companions]:
        changes.append(Change(others[0], [f"{name}!={versions[name]}" for name in others], needs_framework=True))
    return change_packages(facts, "torch", "If the job uses them, install releases that accept this torch.", *changes)


@check(
    "libs.requirements",
    "Installed packages accept this version of torch",
    needs=[PACKAGES],
    after=[job.python],
    unless=[no_framework],
)
def requirements(facts: FrameworkFacts) -> Result:
    """Reads what each installed package declares. Only a warning: the job may not use it, and it may work anyway."""
    torch, task = facts.package("torch"), facts.libs.packages
    if not torch or not torch.version:
        return skip("torch has no recorded version." if torch else "torch is not installed.")
    if task.need_torch.value is None:
        return no_answer("Reading the packages' requirements", task.need_torch, task)
    dependants = task.need_torch.value
    misfits = list(unmet(dependants, torch.version, task.markers.value or {})) if dependants else []
    if not misfits:
        return passed(
            f"{count(len(dependants), 'declared requirement')} of torch, and none that {torch.version} breaks."
        )
    names = list(dict.fromkeys(one.name for one in misfits))
    shown = names[:MOST_SHOWN] + [f"{len(names) - MOST_SHOWN} more"] * (len(names) > MOST_SHOWN)
    remedy = _releases_that_accept(facts, torch, misfits)
    result = warn(
        f"torch {torch.version} is not the version that {listed(shown)} {'ask' if names[1:] else 'asks'} for.",
        remedy,
        *(f"{one.name} {one.version} requires {one.requires}" for one in misfits[:MOST_SHOWN]),
        brief=f"another torch is required by {listed(shown)}",
    )
    # An extension that was tried and broke has its own finding.
    extension = "torch." + names[0].removeprefix("torch-").replace("-", "_")
    return result if names[1:] else result.following(extension)
