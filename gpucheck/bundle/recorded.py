"""Reads the facts of a saved report, and the lists that a bundle keeps beside it."""

import msgspec

from gpucheck.facts import Facts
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
