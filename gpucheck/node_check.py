"""One check of this node, from options to report."""

import socket
import time
from datetime import datetime, timezone
from os import environ

import msgspec

from gpucheck import __version__
from gpucheck.checks.engine import evaluate
from gpucheck.checks.selection import Selection
from gpucheck.collect.job import read_job
from gpucheck.collect.run import Progress, collect
from gpucheck.collect.target import choose_target
from gpucheck.facts import VERSION, Facts
from gpucheck.report.model import SCHEMA, Finding, GpuEntry, Interpreter, Report, verdict_of

WRAP_UP = 1.0  # seconds of the timeout kept for starting Python, ending the probes and reporting


def notes_on(facts: Facts, findings: list[Finding], selection: Selection, strict: bool) -> list[str]:
    statuses = {finding.status for finding in findings}
    notes = []
    if statuses <= {"skip"}:
        notes.append("nothing was checked")
    elif not facts.target.survey.environment.ok:
        notes.append("only the node was checked")
    elif not (facts.package("torch") or facts.package("tensorflow") or selection.only):
        notes.append(
            "only the node and JAX's compiler were checked" if facts.xla.searches.value else "only the node was checked"
        )
    if strict and "fail" not in statuses and statuses & {"warn", "unknown"}:
        notes.append("failed by --strict")
    return notes


def check_node(
    *,
    selection: Selection,
    python: str | None,
    gpus: int | None,
    strict: bool,
    timeout: float,
    progress: Progress | None = None,
) -> Report:
    started, clock = datetime.now(timezone.utc), time.monotonic()
    job = read_job(environ, gpus, sorted(selection.skip & {"tensorflow", "jax"}))
    facts = Facts(VERSION, job, choose_target(python))
    collect(facts, selection.probes, max(timeout - WRAP_UP, timeout / 2), progress)
    findings = evaluate(facts, selection)
    environment = facts.target.survey.environment.value
    return Report(
        schema=SCHEMA,
        kind="node",
        gpucheck=__version__,
        verdict=verdict_of(findings, strict),
        host=socket.gethostname(),
        started=started.strftime("%Y-%m-%dT%H:%M:%SZ"),
        seconds=round(time.monotonic() - clock, 2),
        job=job.id,
        python=Interpreter(facts.target.path, environment.version if environment else facts.target.too_old),
        gpus=[GpuEntry(gpu.index, gpu.id, gpu.name) for gpu in facts.gpus],
        notes=notes_on(facts, findings, selection, strict),
        findings=findings,
        facts=msgspec.to_builtins(facts),
    )
