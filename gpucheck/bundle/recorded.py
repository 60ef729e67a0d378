"""Lists the GPUs that a saved report's facts record."""

from gpucheck.bundle.case import Board
from gpucheck.domains.saved_facts import facts_of as facts_of
from gpucheck.report.model import Report


def recorded_boards(report: Report | None) -> list[Board]:
    """Every GPU that NVML listed, the job's or not."""
    facts = facts_of(report)
    listed = [(gpu.identity.value, gpu.serial.value) for gpu in facts.nvml_gpus] if facts else []
    return [Board(identity.uuid, identity.name, serial) for identity, serial in listed if identity]
