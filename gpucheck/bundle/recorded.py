"""Reads the facts of a saved report, and the lists that a bundle keeps beside it."""

import msgspec

from gpucheck.bundle.case import Board
from gpucheck.domains.facts import Facts
from gpucheck.report.model import Report


def facts_of(report: Report | None) -> Facts | None:
    """Facts are no public format, so those of another release may not fit."""
    try:
        return msgspec.convert(report.facts, Facts) if report else None
    except msgspec.ValidationError:
        return None


def pairs_in(text: str, separator: str) -> dict[str, str]:
    parts = (line.partition(separator) for line in text.splitlines())
    return {name: value for name, found, value in parts if found}


def recorded_boards(report: Report | None) -> list[Board]:
    """Every GPU that NVML listed, the job's or not."""
    facts = facts_of(report)
    seen = [(gpu.identity.value, gpu.serial.value) for gpu in facts.nvml_gpus] if facts else []
    return [Board(identity.uuid, identity.name, serial) for identity, serial in seen if identity]
