"""Turns on what the run's folder asks for."""

import atexit
import json
import os
import sys

from . import records

_PROBE_MARK = b"# gpucheck probe"


def _save_uncaught_exception() -> None:
    """For a job whose standard error is a terminal, which gpucheck cannot read back."""
    error = getattr(sys, "last_value", None)
    if error is not None and not hasattr(sys, "ps1"):
        import traceback

        records.save_text("error", "".join(traceback.format_exception(type(error), error, error.__traceback__)))


def start(folder: str) -> None:
    with open("/proc/self/cmdline", "rb") as command:
        if _PROBE_MARK in command.read():  # of a check inside the job
            return
    with open(os.path.join(folder, "hook.json")) as file:
        settings = json.load(file)
    records.folder = folder
    if settings["saves_errors"]:
        atexit.register(_save_uncaught_exception)
    if settings["interval"]:
        from . import heartbeat

        heartbeat.start(settings["interval"])
    else:
        from . import frameworks

        frameworks.start()
