"""What every command that checks a node does with its options before it starts."""

import math
import sys
from typing import TYPE_CHECKING

from gpucheck.errors import UsageError

if TYPE_CHECKING:
    from gpucheck.checks.selection import Selection

Names = list[str] | None


def validated(only: Names, skip: Names, require: Names, deep: bool, timeout: float, save: str | None) -> "Selection":
    if not sys.platform.startswith("linux"):
        raise UsageError("checking a node needs Linux; show, diff, explain and checks work anywhere")
    if not (math.isfinite(timeout) and timeout > 0):
        raise UsageError(f"--timeout must be a number of seconds above 0, not {timeout:g}")

    from gpucheck.checks.selection import Selection, parse_names
    from gpucheck.report import files

    selection = Selection(parse_names(only or []), parse_names(skip or []), parse_names(require or []), deep)
    if only and not selection.only:
        raise UsageError("--only needs a group or check; `gpucheck checks` lists them")
    if save is not None and save.startswith("-"):
        raise UsageError(f"--save needs a file's name, not '{save}'; --json writes to standard output")
    if save is not None:
        files.ensure_writable(save)
    return selection
