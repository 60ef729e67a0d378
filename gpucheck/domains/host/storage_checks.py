"""The temporary, cache and working directories. Folders with the same trouble on one file system are one finding."""

import errno
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from gpucheck.domains.facts import HostFacts
from gpucheck.domains.host.facts import OPTIONAL_ROLES, Folder, Role, Space
from gpucheck.domains.host.probes import STORAGE
from gpucheck.engine.check import check
from gpucheck.engine.results import (
    ENVIRONMENT,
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
from gpucheck.engine.steps import NOT_RUN, Step, Task
from gpucheck.wording import listed, quote, size

FULL = (errno.ENOSPC, errno.EDQUOT)
MISSING = (errno.ENOENT, errno.ENOTDIR)
FORBIDDEN = (errno.EROFS, errno.EACCES, errno.EPERM)
VARIABLES = {"temporary": "TMPDIR", "cache": "XDG_CACHE_HOME"}
HOMES = ("working", "temporary", "cache")  # where to suggest putting a folder, best first


@dataclass(frozen=True)
class Place:
    role: Role
    folder: Folder

    @property
    def path(self) -> str:
        return self.folder.location.value.path if self.folder.location.value else ""

    @property
    def space(self) -> Space | None:
        return self.folder.space.value

    @property
    def outcome(self) -> Step[Any]:
        return next((step for step in (self.folder.location, self.folder.space) if not step.ok), self.folder.write)

    @property
    def only_read(self) -> bool:
        """Programs are run from read-only folders, and shared model caches are read-only, on purpose."""
        if self.role == "working":
            return self.outcome.code in FORBIDDEN + MISSING or self.path.endswith(" (deleted)")
        return self.role in OPTIONAL_ROLES and self.outcome.code in FORBIDDEN

    def __str__(self) -> str:
        if self.role in OPTIONAL_ROLES:
            return f"{self.role} ({self.path})"
        return f"the {self.role} directory {self.path}".rstrip()


def places(facts: HostFacts) -> list[Place]:
    return [Place(role, folder) for role, folder in facts.host.folders.items()]


def grouped(found: list[Place], key: Callable[[Place], Hashable]) -> list[list[Place]]:
    groups: dict[Hashable, list[Place]] = {}
    for place in found:
        groups.setdefault(key(place), []).append(place)
    return list(groups.values())


def named(group: list[Place]) -> str:
    return listed([str(place) for place in group])


def move_away(facts: HostFacts, group: list[Place], first: str) -> Remedy:
    """Points each variable at a folder where the write worked and there is room, if there is one."""
    variables = [VARIABLES.get(place.role, place.role) for place in group if place.role != "working"]
    good = [one for one in places(facts) if one.outcome.ok and not shortage(facts, one) and one.role in HOMES]
    if not variables:
        return Remedy(ENVIRONMENT, f"{first}, or have the job write its output to another file system.")
    if not good:
        return Remedy(ENVIRONMENT, f"{first}, or point {listed(variables)} at a folder of yours that has room.")
    base = min(good, key=lambda one: HOMES.index(one.role)).path.rstrip("/")
    # The user's number keeps people apart in a shared /tmp.
    folders = {name: f'{quote(f"{base}/{name.lower()}")}-"$(id -u)"' for name in variables}
    commands = [f'export {name}={folder} && mkdir -p "${name}"' for name, folder in folders.items()]
    return Remedy(ENVIRONMENT, f"{first}, or use another place, such as:", commands)


def shortage(facts: HostFacts, place: Place) -> str | None:
    policy, found = facts.policy.host, place.space
    if place.outcome.code == errno.EDQUOT:
        return "Your quota is used up"
    if found and found.free_inodes is not None and found.free_inodes < policy.min_free_inodes:
        return f"There is room for only {found.free_inodes} more files (inodes)"
    if place.outcome.code == errno.ENOSPC:
        return "No space is left"
    if found and found.free is not None and found.free < policy.min_free_gib * (1 << 30):
        return f"Only {size(found.free)} is free"
    return None


@check("host.space", "The job's directories have free space and inodes", needs=[STORAGE])
def space(facts: HostFacts) -> Iterator[Result]:
    """Covers the temporary, cache and working directories, and HF_HOME and TORCH_HOME where set. Warns under 1 GiB
    or 1000 inodes, and fails when a write to the temporary or working directory is refused for lack of room.
    A quota shows only once it is used up. Run gpucheck where the job writes its checkpoints."""
    measured = [place for place in places(facts) if place.outcome.ok or place.outcome.code in FULL]
    short = [place for place in measured if shortage(facts, place)]
    for group in grouped(short, lambda place: place.space and place.space.device):
        refused = [place for place in group if not place.outcome.ok]
        problem = shortage(facts, (refused or group)[0])
        remedy = move_away(facts, group, "Delete what you no longer need")
        evidence = [line for place in refused for line in evidence_from(place.outcome)]
        result = (fail if refused else warn)(
            f"{problem} in {named(group)}.", remedy, *evidence, brief=f"no room in {group[0].path}"
        )
        yield result.softened(not any(place.role in ("temporary", "working") for place in refused))
    sizes = {place.path: place.space.free for place in measured if place.space and place.space.free is not None}
    if not measured:
        yield skip("No directory could be written to.").following("host.write")
    elif not sizes and not short:
        yield skip("These file systems do not say how much room they have.")
    elif not short:
        evidence = [f"{path}: {size(free)} free" for path, free in sizes.items()]
        yield passed("Each has room.", *evidence, brief=f"{size(min(sizes.values()))} of disk free")


def write_failure(facts: HostFacts, group: list[Place]) -> Result:
    first, where = group[0], named(group)
    step, evidence = first.outcome, [line for place in group for line in evidence_from(place.outcome)]
    brief = f"cannot write to {first.path}"
    if step.state not in ("hung", "wrong") and not step.code:
        result = no_answer(f"Writing to {where}", step, first.folder)
        return result.following("job.python", "host.memory") if step.state == "not_run" else result
    if step.state == "hung":
        summary = f"The file system of {where} does not answer, so the job would hang when it uses it."
        remedy = ask_staff("check this one's mounts")
        # It may only be overloaded, and then every node would look broken.
        return fail(summary, remedy, *evidence[:1], brief=f"{first.path} hangs").softened()
    if step.code == errno.EFBIG:
        remedy = Remedy(ENVIRONMENT, "Lift the limit in the job script:", ['ulimit -S -f "$(ulimit -H -f)"'])
        return fail("The limit on file size stops even a small write.", remedy, *evidence, brief="file size limited")
    if step.code in MISSING and first.role == "temporary":
        remedy = Remedy(ENVIRONMENT, "Create it on each node, in the job script:", [f"mkdir -p {quote(first.path)}"])
        summary = f"The temporary directory {first.path} does not exist. Python falls back; other tools fail."
        return warn(summary, remedy, brief=f"{first.path} is missing")
    if step.code in FORBIDDEN + MISSING:
        remedy = move_away(facts, group, "Make it writable")
        return fail(f"The job cannot write to {where}.", remedy, *evidence, brief=brief).softened()
    how = "gives back other data" if step.state == "wrong" else "fails"
    result = fail(f"A write to {where} {how}.", ask_staff("check this one's mounts"), *evidence, brief=brief)
    return result.softened(step.state != "wrong")


@check("host.write", "A real write works in each of the job's directories", needs=[STORAGE])
def write(facts: HostFacts) -> Iterator[Result]:
    """Writes 64 KiB to a nameless file in each and reads it back. Each has its own process, so a mount that is
    silent for 20 seconds is named and costs no other result. A read-only working directory or model cache passes."""
    found = places(facts)
    failed = [place for place in found if not (place.outcome.ok or place.only_read or place.outcome.code in FULL)]
    if not found:
        yield no_answer("Writing to the job's directories", Step(), Task()).following("job.python")
    elif failed:
        groups = grouped(failed, lambda place: (place.outcome.state, place.outcome.code))
        yield from (write_failure(facts, group) for group in groups)
    elif full := [place for place in found if place.outcome.code in FULL]:
        yield skip(f"There is no room to write to {named(full)}.").following("host.space")
    else:
        notes = [f"{place} can only be read" for place in found if place.only_read]
        yield passed(f"A write worked in {named([place for place in found if place.outcome.ok])}.", *notes)


@check("host.socket", "A socket's path fits under TMPDIR", needs=[STORAGE])
def socket(facts: HostFacts) -> Result:
    """Data loader workers pass tensors through a socket in TMPDIR, and its path may have only 107 bytes. Where TMPDIR
    is long, opens one as the job's Python would."""
    temporary = facts.host.folders.get("temporary")
    if not (temporary and temporary.write.ok):
        return skip("The temporary directory takes no write.").following("host.write", "host.space")
    step = temporary.socket_fits
    if step.value:
        return passed("The temporary directory's path is short enough for a socket.")
    if step == NOT_RUN and not temporary.unfinished:
        return skip("No socket was tried.")
    if step.value is None:
        return no_answer("Opening a socket in the temporary directory", step, temporary)
    path = Place("temporary", temporary).path
    summary = 'TMPDIR is too long for a socket, so data loader workers will stop with "AF_UNIX path too long".'
    fix = "Use a shorter one in the job script. A link keeps the files where they are:"
    link = f'short=$(mktemp -d -p /tmp)/tmp && ln -s {quote(path)} "$short" && export TMPDIR=$short'
    remedy = Remedy(ENVIRONMENT, fix, [link if path.startswith("/") else "export TMPDIR=/tmp"])
    return fail(summary, remedy, f"TMPDIR={path}", brief="TMPDIR is too long").softened()
