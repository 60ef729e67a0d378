"""What the job's Python finds once a container or wrapper has started it."""

import os
import re
import sys

from ..runtime.steps import attempt


def describe(recorded: str) -> None:
    attempt("executable", lambda: sys.executable)
    attempt(
        "variables", lambda: {name: os.environ[name] for name in sorted(os.environ) if re.fullmatch(recorded, name)}
    )
