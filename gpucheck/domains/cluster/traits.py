"""The few things about a node that are compared with other nodes."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from gpucheck.domains.facts import VERSION, Facts
from gpucheck.domains.load.facts import Measure
from gpucheck.domains.python.facts import Target
from gpucheck.report.model import NodeReport
from gpucheck.schedulers.job import Job

NOT_INSTALLED = "not installed"
SECTIONS = {field.name: msgspec.json.Decoder(field.type) for field in msgspec.structs.fields(Facts)}
# These name a node's own files, or change only what is logged.
PER_NODE = re.compile(r"NCCL_(HOSTID|DEBUG\w*|\w+_FILE|VERSION|HOME|ROOT\w*|\w*DIR|\w*PATH)")
# Not host copies, whose speed depends on the socket that the job was given.
TIMED: dict[Measure, str] = {"gemm": "matrix products", "memory": "memory reads"}
GPU_GROUPS = {"driver", "gpu", "cuda"}


@dataclass(frozen=True)
class Traits:
    values: dict[str, str]  # by check id; absent where it was not looked at
    variables: dict[str, str] | None
    needs_gpus: bool
    granted_gpus: int | None
    visible_gpus: int
    gpu_failed: bool
    has_torch: bool
    fabrics: list[str]
    speeds: dict[str, float]  # of the slowest GPU, by kind of work


def readable_facts(report: NodeReport) -> tuple[Facts, set[str]]:
    """Facts are no public format: of another release's, each section that still fits is used."""
    found: dict[str, Any] = {}
    with contextlib.suppress(msgspec.DecodeError):
        for name, section in msgspec.json.decode(report.facts, type=dict[str, msgspec.Raw]).items():
            with contextlib.suppress(KeyError, ValueError, RecursionError, msgspec.DecodeError):
                found[name] = SECTIONS[name].decode(section)
    return Facts(**{"version": VERSION, "job": Job(1), "target": Target("", "own"), **found}), set(found)


def gpu_model(report: NodeReport, facts: Facts) -> str | None:
    names = [gpu.name for gpu in report.gpus if gpu.name != "GPU"]
    names = names or [gpu.identity.value.name for gpu in facts.nvml_gpus if gpu.identity.value]
    return " and ".join(sorted(set(names))) or None


def torch_version(facts: Facts) -> str | None:
    package = facts.package("torch")
    if package is None:
        return NOT_INSTALLED if facts.target.survey.environment.ok and facts.target.chosen_by != "own" else None
    build = f" (CUDA {package.cuda})" if package.cuda and "+" not in (package.version or "") else ""
    return package.version and package.version + build


def nccl_settings(facts: Facts) -> dict[str, str]:
    from_files = {name: setting.value for name, setting in (facts.fabric.nccl_files.value or {}).items()}
    settings = (from_files | facts.job.variables).items()
    return {name: value for name, value in settings if name.startswith("NCCL_") and not PER_NODE.fullmatch(name)}


def slowest_rates(facts: Facts) -> dict[str, float]:
    by_work = {work: facts.load.rates(measure).values() for measure, work in TIMED.items()}
    rates = {work: [rate for same in by_model for rate in same.values()] for work, by_model in by_work.items()}
    return {work: min(found) for work, found in rates.items() if found}


def traits_of(report: NodeReport) -> Traits:
    facts, sections = readable_facts(report)
    system, visible = facts.system.node.value, facts.cuda.init.value
    values = {
        "cluster.driver": facts.nvml.driver_version.value or (system and system.module_version),
        "cluster.gpu_model": gpu_model(report, facts),
        "cluster.gpu_count": str(visible or len(report.gpus) or ""),
        "cluster.python": report.python and report.python.version,
        "cluster.torch": torch_version(facts),
        "cluster.nccl": facts.libs.version_of("nccl"),
        "cluster.cudnn": facts.libs.version_of("cudnn"),
    }
    failed = {finding.group for finding in report.findings if finding.status == "fail"}
    return Traits(
        values={check_id: value for check_id, value in values.items() if isinstance(value, str) and value},
        variables=nccl_settings(facts) if "job" in sections else None,
        needs_gpus=facts.job.gpus > 0,
        granted_gpus=facts.job.granted_gpus,
        visible_gpus=visible or len(report.gpus),
        gpu_failed=bool(failed & GPU_GROUPS),
        has_torch=bool(facts.package("torch")) and not facts.torch.imported.build.broke,
        fabrics=facts.fabric.active,
        speeds=slowest_rates(facts),
    )
