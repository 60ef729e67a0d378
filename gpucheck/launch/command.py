"""The job's command: where it is, which Python it will run, and becoming it."""

import contextlib
import errno
import os
import re
import shlex
import shutil
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from gpucheck.domains.python.target import choose_target
from gpucheck.engine.selection import Selection
from gpucheck.errors import CannotStart, UsageError
from gpucheck.node.request import Request
from gpucheck.process.ancestors import initial_variables
from gpucheck.schedulers.current import node_name
from gpucheck.schedulers.launchers import LAUNCHERS, SRUN, TORCHRUN

_CANNOT_EXECUTE, _NOT_FOUND = 126, 127
_PYTHON = re.compile(r"(python|pypy)[0-9.]*[dmt]?")
_PYTHON_PROGRAMS = re.compile(rf"{_PYTHON.pattern}|{TORCHRUN.commands}|jupyter|ipython|.*\.py")
# Some of these are Python scripts themselves, in an environment that is not the job's.
_WRAPPERS = re.compile(
    r"apptainer|singularity|docker|nvidia-docker|podman(-hpc)?|nerdctl|udocker|enroot|shifter|sarus|ch-run|bwrap|uenv"
    r"|(micro)?mamba|conda|pixi|uvx?|poetry|pipenv|pipx|pdm|hatch|env|pyenv|spack"
)
_SHELLS = re.compile(r"(ba|da|z|k|c|tc|fi|a)?sh|make|perl|xargs|parallel|ssh")
_PARALLEL_LAUNCHERS = re.compile("|".join(launcher.commands for launcher in LAUNCHERS if launcher is not TORCHRUN))
# These start the command that follows their options, in the same environment.
_PREFIXES = re.compile(r"timeout|nice|ionice|chrt|nohup|setsid|time|stdbuf|taskset|numactl")
_PYTHON_GROUPS = ("cublas", "torch", "rpc", "tensorflow", "jax", "libdevice", "libs", "jit")
# How pip and conda start a script whose interpreter's path is too long for a first line.
_SHELL_TRAMPOLINE = re.compile(r"""^'''exec' (.*) "\$0" "\$@\"""", re.MULTILINE)


@dataclass(frozen=True)
class Command:
    path: str
    words: Sequence[str]


def find(words: Sequence[str]) -> Command:
    """Find the command as a shell would, or raise CannotStart. Done before the check, so that a typo costs no wait."""
    name = words[0]
    found = shutil.which(name) if name else None
    if found:
        return Command(found, words)
    places = [name] if os.sep in name else [os.path.join(folder, name) for folder in os.get_exec_path()]
    if name and any(os.path.exists(place) and (os.sep in name or os.path.isfile(place)) for place in places):
        raise CannotStart(f"{name}: {'is a folder' if os.path.isdir(name) else 'not executable'}", _CANNOT_EXECUTE)
    if re.match(r"\w+=", name):
        raise CannotStart(f"{name}: command not found; set the variable before `gpucheck`", _NOT_FOUND)
    meant = f"python {name}" if name.endswith(".py") else f"./{name}"
    hint = f"; did you mean {meant}?" if os.path.isfile(name) else ""
    raise CannotStart(f"{name}: command not found{hint}", _NOT_FOUND)


def _is_named(pattern: re.Pattern[str], path: str) -> bool:
    return bool(pattern.fullmatch(os.path.basename(path)))


def _interpreter_line(path: str) -> list[str] | None:
    """The command in a script's first line; None for a compiled program."""
    try:
        with open(path, "rb") as file:
            head = os.fsdecode(file.read(4096))
    except OSError:
        return None
    if not head.startswith("#!"):
        return None if head.startswith("\x7fELF") else ["sh"]
    words = head[2:].partition("\n")[0].split()
    if trampoline := _SHELL_TRAMPOLINE.search(head):
        with contextlib.suppress(ValueError):
            words = shlex.split(trampoline[1])
    if words and os.path.basename(words[0]) == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    return words or ["sh"]


def _isolating_flags(arguments: Sequence[str]) -> tuple[str, ...]:
    """The interpreter's options that change which packages it finds."""
    found: list[str] = []
    words = iter(arguments)
    for word in words:
        option = re.match(r"-([bBdEiIOPqsSuvx]*)([cmWX]?)(.*)", word)
        if not option or word in ("-", "--"):
            break
        found += [f"-{letter}" for letter in option[1] if letter in "EIsS"]
        if option[2] in ("c", "m"):
            break
        if option[2] and not option[3]:
            next(words, None)
    return tuple(dict.fromkeys(found))


def _suggested_via(words: Sequence[str]) -> str:
    """The part of a wrapper's command line that would serve as --via, if that is plain."""
    inner = next((at for at, word in enumerate(words) if at and _is_named(_PYTHON_PROGRAMS, word)), None)
    prefix = list(words[:inner]) if inner else []
    if not prefix or any(_is_named(_SHELLS, word) or _is_named(_PARALLEL_LAUNCHERS, word) for word in prefix):
        return ""
    # These close standard input, on which the probes arrive.
    if "run" in prefix and re.search("docker|podman|nerdctl", prefix[0]):
        prefix = [word for word in prefix if word not in ("-i", "-t", "-it", "-ti")]
        prefix.insert(prefix.index("run") + 1, "-i")
    elif "run" in prefix and _is_named(re.compile("conda"), prefix[0]) and "--no-capture-output" not in prefix:
        prefix.insert(prefix.index("run") + 1, "--no-capture-output")
    return shlex.join(prefix)


def _without_prefixes(command: Command) -> Command:
    words = command.words
    inner = next((at for at, word in enumerate(words) if at and word[:1] != "-" and shutil.which(word)), None)
    return _without_prefixes(find(words[inner:])) if inner and _is_named(_PREFIXES, words[0]) else command


def _python_of(command: Command) -> tuple[str, tuple[str, ...]] | None:
    """The interpreter that the command is or names in its first line, and its options."""
    name = command.words[0]
    if _is_named(_PYTHON, name):
        return command.path, _isolating_flags(command.words[1:])
    line = (
        None if _is_named(_WRAPPERS, name) or _is_named(_PARALLEL_LAUNCHERS, name) else _interpreter_line(command.path)
    )
    if not (line and _is_named(_PYTHON, line[0])):
        return None
    if not shutil.which(line[0]):
        raise CannotStart(f"{name}: its interpreter, {line[0]}, was not found", _NOT_FOUND)
    return line[0], _isolating_flags(line[1:])


def _python_behind_via(words: Sequence[str]) -> str | None:
    """Guess the Python of a command that runs behind --via, out of our sight: torchrun lies beside its Python."""
    inner = next((word for word in words if _is_named(_PYTHON_PROGRAMS, word) and not word.endswith(".py")), "python")
    python = inner if _is_named(_PYTHON, inner) else os.path.join(os.path.dirname(inner), "python")
    return None if python == "python" else python


def request_for(command: Command, request: Request, python_is_typed: bool = False) -> Request:
    """Point the check at the Python that the command will run. That outranks GPUCHECK_PYTHON, but not --python."""
    if request.via:
        return replace(request, python=request.python or _python_behind_via(command.words))
    if request.selection.passive:
        return request
    command = _without_prefixes(command)
    words, own = command.words, _python_of(command)
    if own and not python_is_typed:
        return replace(request, python=own[0], python_flags=own[1])
    if own and os.path.dirname(choose_target(own[0]).path) != os.path.dirname(choose_target(request.python).path):
        return replace(request, notes=(*request.notes, f"the command runs another Python, {own[0]}"))
    if _is_named(_PARALLEL_LAUNCHERS, words[0]) and not request.python:
        request = replace(request, launcher=os.path.basename(words[0]), launches_tasks=True)
        if request.launcher == SRUN.commands and not node_name():
            # This is a login node, and nothing here says whether the job's nodes are well.
            return replace(request, selection=Selection(request.selection.catalogue, frozenset(["job.python"])))
        return request
    if request.python:
        return request
    if _is_named(_WRAPPERS, words[0]) or _is_named(_SHELLS, words[0]) or _interpreter_line(command.path):
        return replace(request, launcher=_suggested_via(words) if _is_named(_WRAPPERS, words[0]) else "")
    if any(_is_named(_PYTHON_PROGRAMS, word) or word.endswith(".sh") for word in words[1:]):
        return replace(request, launcher=_suggested_via(words))
    # A compiled program does not care what is wrong with the Python on PATH, unless the options say so.
    named = {name.partition(".")[0] for name in request.selection.only | request.selection.require}
    selection = request.selection.without({*_PYTHON_GROUPS, "job.python"} - named)
    if selection is None:
        raise UsageError(f"{words[0]} is not a Python program, and the options leave nothing else to check")
    return replace(request, selection=selection)


def execute(command: Command) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    # Under the C locale, Python has added LC_CTYPE to its own variables.
    variables = initial_variables("self") if os.access("/proc/self/environ", os.R_OK) else dict(os.environ)
    try:
        try:
            os.execve(command.path, list(command.words), variables)
        except OSError as error:
            if error.errno != errno.ENOEXEC or _interpreter_line(command.path) is None:
                raise
            os.execve("/bin/sh", ["sh", command.path, *command.words[1:]], variables)
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise CannotStart(f"{command.words[0]}: its interpreter was not found", _NOT_FOUND) from None
        raise CannotStart(f"{command.words[0]}: {error.strerror}", _CANNOT_EXECUTE) from None
