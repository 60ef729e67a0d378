"""What helps to debug gpucheck itself: the trace that GPUCHECK_DEBUG turns on, and readable exceptions."""

import contextlib
import os
import time
import traceback

from gpucheck import clock
from gpucheck.wording import escape_control_chars

_TRACING = os.environ.get("GPUCHECK_DEBUG", "").lower() not in ("", "0", "false", "no", "off")


def trace(message: str) -> None:
    """Under GPUCHECK_DEBUG, write one line to standard error, with the seconds since gpucheck started."""
    if _TRACING:
        line = f"gpucheck: debug {time.monotonic() - clock.STARTED:7.3f} {escape_control_chars(message)}\n"
        with contextlib.suppress(OSError):
            os.write(2, line.encode("utf-8", "replace"))


def traceback_lines(error: BaseException) -> list[str]:
    """The lines that Python would print for this exception. They go to the trace too."""
    lines = "".join(traceback.format_exception(error)).splitlines()
    for line in lines:
        trace(line)
    return lines


def internal_error(error: BaseException) -> str:
    """One line about an exception that no report will hold: what it is, where it arose, and how to see more."""
    traceback_lines(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return f"{type(error).__name__}: {error} (at {place}; GPUCHECK_DEBUG=1 shows the traceback)"
