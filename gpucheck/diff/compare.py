"""What differs between two reports or bundles, without what differs between any two runs."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal

from msgspec import Struct

from gpucheck.bundle.archive import PACKAGES, VARIABLES, Saved
from gpucheck.bundle.recorded import facts_of, pairs_in
from gpucheck.domains.facts import Facts
from gpucheck.process.steps import Step
from gpucheck.report.digest import WORST_FIRST
from gpucheck.report.model import SCHEMA, Finding
from gpucheck.wording import count, listed

VOLATILE = re.compile(
    r"MASTER_\w+|(LOCAL_)?RANK|TORCHELASTIC_RUN_ID|TMPDIR|SLURM_(PROCID|JOB_ID|JOB_NODELIST|\w+_GPUS)"
)
SEARCH_PATH = re.compile(r"\w*PATH|LD_PRELOAD|LOADEDMODULES")
COMPUTE_MODES = {0: "default", 2: "prohibited", 3: "exclusive"}

Values = dict[str, str | None]  # None: not looked at, and so not compared


class Change(Struct):
    section: str
    name: str
    a: str | None  # None where it is absent
    b: str | None
    detail: str | None = None


class Difference(Struct, kw_only=True):
    schema: int
    kind: Literal["diff"]
    a: str
    b: str
    changes: list[Change]
    notes: list[str]


def shown(step: Step[Any], form: Callable[[Any], Any] = str) -> str | None:
    return None if step.state == "not_run" or step.stuck else "none" if step.value is None else str(form(step.value))


def driver(facts: Facts) -> Values:
    return {
        "kernel module": shown(facts.system.node, lambda node: node.module_version or "none"),
        "version": shown(facts.nvml.driver_version),
        "CUDA supported": shown(facts.cuda.version, lambda number: f"{number // 1000}.{number % 1000 // 10}"),
        "container": shown(facts.system.node, lambda node: node.container or "none"),
    }


def gpu(facts: Facts) -> Values:
    devices = [one.device for one in facts.gpus if one.device]

    def kinds(values: Iterator[str]) -> str | None:
        return ", ".join(sorted(set(values))) or None

    return {
        "visible": shown(facts.cuda.init),
        "model": kinds(device.name for device in devices),
        "compute capability": kinds(f"{device.major}.{device.minor}" for device in devices),
        "memory": kinds(f"{device.bytes / (1 << 30):.0f} GiB" for device in devices),
        "compute mode": kinds(COMPUTE_MODES.get(device.compute_mode, "other") for device in devices),
        "MIG": kinds("on" if one.mig.value else "off" for one in facts.nvml_gpus if one.mig.ok),
    }


def libraries(facts: Facts) -> Values:
    values = {
        "libcuda": shown(facts.cuda.library, lambda library: library.real_path),
        "NVML": shown(facts.nvml.library, lambda library: library.real_path),
        "cuBLAS": shown(facts.cublas.version),
        "cuBLAS file": shown(facts.cublas.library, lambda library: library.path),
        "torch's cuDNN": next((str(one.torch.conv.value) for one in facts.gpus if one.torch.conv.value), None),
    }
    for search in facts.xla.searches.value or []:
        for name, places in (("libdevice", search.libdevice), ("ptxas", search.ptxas)):
            found = (f"{one.path} {one.version or ''}".strip() for one in places if one.state == "ok")
            values[f"{search.framework}'s {name}"] = next(found, "none")
    return values


def python(facts: Facts) -> Values:
    return {"path": facts.target.path, "version": shown(facts.target.survey.environment, lambda found: found.version)}


def frameworks(facts: Facts) -> dict[str, str] | None:
    environment = facts.target.survey.environment.value
    if environment is None:
        return None
    builds = {name: f"CUDA {one.cuda}" if one.cuda else one.build for name, one in environment.packages.items()}
    return {
        name: (package.version or "installed") + (f" ({builds[name]})" if builds[name] else "")
        for name, package in environment.packages.items()
    }


def steady(variables: dict[str, str], job: str | None) -> dict[str, str]:
    """Which GPUs the scheduler hands out, and a job's own id in a path, change with every run."""
    values = {name: value for name, value in variables.items() if not VOLATILE.fullmatch(name)}
    for name, value in values.items():
        if name.endswith("_VISIBLE_DEVICES") and re.fullmatch(r"(?:(?:\d+|(?:GPU|MIG)-[\w/-]+)(?:,|$))+", value):
            values[name] = count(len(value.split(",")), "device")
        elif job and len(job) > 3:
            values[name] = re.sub(rf"(?<![\d.]){re.escape(job)}(?!\d)", "JOB", value)
    return values


def changed(section: str, a: dict[str, str], b: dict[str, str]) -> list[Change]:
    return [Change(section, name, a.get(name), b.get(name)) for name in sorted(a | b) if a.get(name) != b.get(name)]


def entries_that_differ(change: Change) -> Change:
    """A long search path is hard to compare by eye."""
    if change.a and change.b and SEARCH_PATH.fullmatch(change.name) and ":" in change.a + change.b:
        a, b = change.a.split(":"), change.b.split(":")
        only = {"A": [one for one in a if one not in b], "B": [one for one in b if one not in a]}
        parts = [f"only {side} has {listed(entries)}" for side, entries in only.items() if entries]
        change.detail = "; ".join(parts) or "the same entries, in another order"
    return change


def outcomes(findings: list[Finding]) -> dict[str, tuple[str, Finding]]:
    """By check, not by GPU: no two nodes share a UUID."""
    by_id: dict[str, list[Finding]] = {}
    for finding in findings:
        by_id.setdefault(finding.id, []).append(finding)
    result = {}
    for check_id, same in by_id.items():
        worst = min(same, key=lambda finding: WORST_FIRST.index(finding.status))
        share = sum(finding.status == worst.status for finding in same)
        partly = f" on {share} of {len(same)} GPUs" if share < len(same) and worst.status != "pass" else ""
        result[check_id] = worst.status + partly + (f" ({worst.owner})" if worst.owner else ""), worst
    return result


def finding_changes(section: str, a: list[Finding], b: list[Finding], notes: list[str]) -> Iterator[Change]:
    sides, blocked = {"A": outcomes(a), "B": outcomes(b)}, Counter[str]()
    for check_id in sides["A"] | sides["B"]:
        found = {side: known[check_id] for side, known in sides.items() if check_id in known}
        texts = [found[side][0] if side in found else None for side in sides]
        problems = [f"{side}: {one.summary}" for side, (_, one) in found.items() if one.status not in ("pass", "skip")]
        causes = [f"{side}, because of {one.caused_by}" for side, (_, one) in found.items() if one.caused_by]
        if texts[0] == texts[1] or (len(found) == 1 and not problems):
            continue
        if causes and not problems:
            blocked.update(causes)
        else:
            yield Change(section, check_id, texts[0], texts[1], " ".join(problems) or None)
    notes += [f"{count(number, 'more check')} could not be tried in {why}." for why, number in blocked.items()]


def fact_changes(saved: tuple[Saved, Saved], facts: tuple[Facts, Facts], notes: list[str]) -> Iterator[Change]:
    for section, read in (("driver", driver), ("gpu", gpu), ("libraries", libraries), ("python", python)):
        a, b = map(read, facts)
        yield from (Change(section, k, a[k], b[k]) for k in a if a[k] and b.get(k) and a[k] != b[k])

    first, second = map(frameworks, facts)
    named = changed("packages", first, second) if first is not None and second is not None else []
    yield from named
    if all(PACKAGES in one.members for one in saved):
        everything = changed("packages", *(pairs_in(one.text(PACKAGES) or "", "==") for one in saved))
        yield from (change for change in everything if change.name not in {one.name for one in named})
    else:
        notes.append("Of the packages, only the frameworks were compared: it takes two bundles to compare them all.")

    both = all(VARIABLES in one.members for one in saved)
    variables = [
        steady(pairs_in(one.text(VARIABLES) or "", "=") if both else known.job.variables, known.job.id)
        for one, known in zip(saved, facts, strict=True)
    ]
    yield from map(entries_that_differ, changed("variables", *variables))


def label(path: str, saved: Saved) -> str:
    report = saved.report
    about = [report.host, report.started, f"node check: {report.verdict}"] if report else ["a log's diagnosis"]
    return f"{path} ({', '.join(about)})"


def compare(paths: tuple[str, str], a: Saved, b: Saved) -> Difference:
    changes: list[Change] = []
    notes: list[str] = []
    if a.report and b.report:
        changes += finding_changes("findings", a.report.findings, b.report.findings, notes)
        if lone := ({one.group for one in a.report.findings} ^ {one.group for one in b.report.findings}) - {"job"}:
            notes.append(f"Only one of the two checked {listed(sorted(lone))}.")
    if a.diagnosis and b.diagnosis:
        changes += finding_changes("logs", [*a.diagnosis.findings], [*b.diagnosis.findings], [])
    first, second = facts_of(a.report), facts_of(b.report)
    if first and second:
        changes += fact_changes((a, b), (first, second), notes)
    else:
        notes.append("Only findings were compared: one of the two has no facts about a node that can be read here.")
    return Difference(
        schema=SCHEMA, kind="diff", a=label(paths[0], a), b=label(paths[1], b), changes=changes, notes=notes
    )
