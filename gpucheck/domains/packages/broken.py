"""The remedy for a framework's failure that its diagnosis bears out. Only damaged files call for a reinstall."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpucheck.domains.facts import FrameworkFacts
from gpucheck.domains.packages.changes import Change, name_in
from gpucheck.domains.packages.facts import DamagedPackage, Dependencies, Diagnosis, KnownError
from gpucheck.domains.packages.install import change_packages, reinstall_packages
from gpucheck.engine.results import ENVIRONMENT, Remedy
from gpucheck.wording import listed, quote

ILLEGAL_INSTRUCTION = "job.illegal_instruction"
MOST_SHOWN = 3


@dataclass(frozen=True)
class Cause:
    remedy: Remedy
    evidence: Sequence[str]


def is_met(requirement_text: str, version: str | None, markers: dict[str, str]) -> bool:
    """`version` is None for a package that is not installed. What cannot be read counts as met."""
    # Imported late: it takes longer than all the checks together.
    from packaging.requirements import Requirement
    from packaging.version import Version

    try:
        requirement = Requirement(requirement_text)
        if requirement.marker and not requirement.marker.evaluate({**markers, "extra": ""}):
            return True
        if version is None:
            return False
        # NVIDIA's containers and source builds call a release 2.6.0a0+git.
        versions = (Version(version), Version(version).base_version)
    except (ValueError, KeyError):
        return True
    return any(requirement.specifier.contains(one, prereleases=True) for one in versions)


def show_whole_error(facts: FrameworkFacts, code: str) -> Remedy:
    """For a failure with no known cause."""
    fix = "gpucheck found no cause for this error. This shows all of it:"
    return Remedy(ENVIRONMENT, fix, [f"{quote(facts.target.path)} -X faulthandler -c {quote(code)}"])


def _damage(facts: FrameworkFacts, framework: str, damaged: Sequence[DamagedPackage]) -> Cause | None:
    if not damaged:
        return None
    names = listed([one.name for one in damaged])
    remedy = reinstall_packages(facts, framework, f"Files of {names} are damaged. Reinstall them.", damaged)
    return Cause(remedy, [f"{path} {fault}" for one in damaged for path, fault in one.files.items()][:MOST_SHOWN])


def _unmet_and_named(dependencies: Dependencies, error: str) -> Iterator[str]:
    """The requirements that the error bears out: libnccl.so.2 and ncclCommRegister both name nvidia-nccl-cu12."""
    said = error.lower().replace("_", "-")
    for requirement in dependencies.requirements:
        name = name_in(requirement)
        stem = name.removeprefix("nvidia-").partition("-cu1")[0]
        if stem in said and not is_met(requirement, dependencies.installed.get(name), dependencies.markers):
            yield requirement.partition(";")[0].replace("(", "").replace(")", "").replace(" ", "")


def _unmet_dependency(
    facts: FrameworkFacts, framework: str, dependencies: Dependencies | None, error: str
) -> Cause | None:
    unmet = list(_unmet_and_named(dependencies, error)) if dependencies else []
    if not dependencies or not unmet:
        return None
    changes = [Change(name_in(requirement), [requirement]) for requirement in unmet]
    evidence = [f"it requires {one}, and has {dependencies.installed.get(name_in(one), 'none')}" for one in unmet]
    return Cause(change_packages(facts, framework, "Install what it requires.", *changes), evidence[:MOST_SHOWN])


def _known(facts: FrameworkFacts, framework: str, known: KnownError, cpu_lacks: list[str]) -> Cause | None:
    if known.id == ILLEGAL_INSTRUCTION and cpu_lacks:
        fix = f"Request a node whose CPU has {listed(cpu_lacks)}, or use a build made for this CPU."
        return Cause(Remedy(ENVIRONMENT, fix), [f"this node's CPU lacks {listed(cpu_lacks)}"])
    if not known.is_cause and known.id != ILLEGAL_INSTRUCTION:
        return None
    if known.install:
        remedy = change_packages(facts, framework, known.fix, Change(name_in(known.install), [known.install]))
        return Cause(remedy, [known.summary])
    return Cause(Remedy(ENVIRONMENT, known.fix, known.commands), [known.summary])


def proven_cause(facts: FrameworkFacts, framework: str, diagnosis: Diagnosis, error: str) -> Cause | None:
    """A damaged file or an unmet requirement that the error itself names."""
    named = [one for one in diagnosis.damaged if one.named]
    return _damage(facts, framework, named) or _unmet_dependency(facts, framework, diagnosis.dependencies, error)


def known_cause(facts: FrameworkFacts, framework: str, diagnosis: Diagnosis) -> Cause | None:
    """What a log signature says of the error."""
    return _known(facts, framework, diagnosis.known, diagnosis.cpu_lacks) if diagnosis.known else None


def likeliest_cause(facts: FrameworkFacts, framework: str, diagnosis: Diagnosis, error: str) -> Cause | None:
    """Damage that the error does not name comes last, since images are often stripped of files that nothing uses."""
    return (
        proven_cause(facts, framework, diagnosis, error)
        or known_cause(facts, framework, diagnosis)
        or _damage(facts, framework, diagnosis.damaged)
    )
