"""A batch script, and the command that hands it to a scheduler."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from gpucheck.schedulers.batch import BatchSystem
from gpucheck.schedulers.batch_systems import BATCH_SYSTEMS


@dataclass(frozen=True)
class Submitted:
    """A script, and how it is handed to the scheduler."""

    path: str
    arguments: Sequence[str] = ()
    system: BatchSystem | None = None  # known if the submit command was given; otherwise the directives tell
    options: Sequence[str] = ()  # that command's
    text: str | None = None  # of a script that is only on the command line


def in_one_part(words: Sequence[str]) -> list[str]:
    """A colon separates the components of a heterogeneous job."""
    return ["--hetjob=" if word == ":" else word for word in words]


def submitted_by(words: Sequence[str]) -> Submitted | None:
    """The script that this command submits, if it is a scheduler's submit command. Its path is empty if it has none."""
    system = next((one for one in BATCH_SYSTEMS if one.submit_command == os.path.basename(words[0])), None)
    if system is None:
        return None
    options, rest = system.syntax.split(in_one_part(words[1:]))
    own = words[1 : len(words) - len(rest)]
    if (wrapped := options.value("wrap")) is not None:
        return Submitted("--wrap", (), system, own, f"#!/bin/sh\n{wrapped}\n")
    return Submitted("".join(rest[:1]), rest[1:], system, own)
