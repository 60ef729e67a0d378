"""`gpucheck.preflight()`: the check from the top of a training script or a notebook.

It runs in a process of its own, since the caller may have an event loop, threads or signal handlers.
"""

import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Iterable

from gpucheck import __version__
from gpucheck.errors import UsageError
from gpucheck.process.commands import run_all
from gpucheck.report import files, notice, text
from gpucheck.report.model import SCHEMA, Finding, Report, Verdict
from gpucheck.schedulers.launchers import copies_here
from gpucheck.wording import harmless

__all__ = ["Finding", "PreflightError", "Report", "UsageError", "preflight"]

START = "import sys; sys.path[:] = {path!a}; from gpucheck.__main__ import main; main()"
DEFAULT_TIMEOUT, AFTERMATH_SECONDS = 300.0, 130.0

Names = str | Iterable[str] | None
Path = str | os.PathLike[str] | None


class PreflightError(RuntimeError):
    """The check failed. The message is the problems as a person reads them, and `report` has the rest."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return "the preflight check failed\n\n" + problems_of(self.report).rstrip()


def problems_of(report: Report) -> str:
    return text.render(report, text.Style(verbosity=-1))


def unchecked(why: str, verdict: Verdict = "undecided") -> Report:
    return Report(
        schema=SCHEMA,
        kind="node",
        gpucheck=__version__,
        verdict=verdict,
        host=socket.gethostname(),
        started=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        seconds=0,
        notes=[why],
        findings=[],
    )


def as_option(name: str, value: object) -> list[str]:
    if value is None or value is False:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [f"--{name}={one}" for one in value]
    return [
        f"--{name}" if value is True else f"--{name}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
    ]


def own_path() -> list[str]:
    """Without the script's folder, whose files may be named like the modules that gpucheck imports."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    scripts = os.path.dirname(os.path.realpath(sys.argv[0])) if sys.argv and sys.argv[0] else ""
    return [entry for entry in map(str, sys.path) if entry and entry != scripts] + [home]


def check_in_child(arguments: list[str], seconds: float, strict: bool) -> tuple[Report, str]:
    """The report, and what the child had to say besides."""
    command = [sys.executable, "-c", START.format(path=own_path()), "--json", "--before-job"]
    command += [f"--python={sys.executable}", *arguments]
    variables = {name: value for name, value in os.environ.items() if name != "GPUCHECK_VIA"}
    output = run_all({"check": command}, seconds + AFTERMATH_SECONDS, files.LARGEST_FILE, variables)["check"]
    if not output.text and output.errors.startswith("gpucheck: ") and "internal error" not in output.errors:
        raise UsageError(output.errors.removeprefix("gpucheck: ").strip())
    try:
        # A start-up hook of the environment may have printed first.
        report = files.parse(output.text[output.text.find('{\n  "schema"') :].encode(), "the check's answer")
    except UsageError:
        return unchecked(f"the check gave no answer: {output.problem}", "fail" if strict else "undecided"), ""
    assert isinstance(report, Report)
    return report, output.errors


def preflight(
    *,
    gpus: int | None = None,
    only: Names = None,
    skip: Names = None,
    require: Names = None,
    strict: bool = False,
    deep: bool = False,
    passive: bool = False,
    timeout: float | None = None,
    config: Path = None,
    save: Path = None,
    bundle_on_fail: Path = None,
    requeue: bool = False,
    quiet: bool = False,
) -> Report:
    """Checks this node and the running interpreter's environment, and returns the report.

    The arguments are the command's options, and GPUCHECK_* variables supply those that are left out. A pass is one
    line on standard error, and `quiet` prints nothing. Raises PreflightError on a failure, and UsageError on a bad
    argument. Call it before the script touches the GPU, in every rank: a node's ranks share one check.
    """
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        return unchecked("not repeated in a worker process that imports the script again")
    given = {
        "gpus": gpus,
        "only": only,
        "skip": skip,
        "require": require,
        "strict": strict,
        "deep": deep,
        "passive": passive,
        "timeout": timeout,
        "config": config,
        "save": save,
        "bundle-on-fail": bundle_on_fail,
        "requeue": requeue,
    }
    arguments = [word for name, value in given.items() for word in as_option(name, value)]
    report, said = check_in_child(arguments, time_allowed(timeout), strict)
    copies = copies_here(os.environ)
    if not quiet and sys.stderr:
        if report.verdict != "fail" and not (copies and copies.rank):
            sys.stderr.write(
                f"gpucheck: {harmless(notice.one_line(report))}\n" if report.verdict == "pass" else problems_of(report)
            )
        sys.stderr.writelines(line for line in said.splitlines(True) if line.startswith("gpucheck: "))
    if report.verdict == "fail":
        raise PreflightError(report)
    return report


def time_allowed(timeout: float | None) -> float:
    try:
        return max(0.0, float(timeout or os.environ.get("GPUCHECK_TIMEOUT") or DEFAULT_TIMEOUT))
    except ValueError:  # the child will say what is wrong with it
        return DEFAULT_TIMEOUT
