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

from gpucheck.domains.python.choose import choose_target
from gpucheck.engine.selection import Selection
from gpucheck.errors import CannotStart, UsageError
from gpucheck.node.request import Request

CANNOT_EXECUTE, NOT_FOUND = 126, 127
PYTHON = re.compile(r"(python|pypy)[0-9.]*[dmt]?")
PYTHON_PROGRAMS = re.compile(rf"{PYTHON.pattern}|torchrun|accelerate|deepspeed|horovodrun|jupyter|ipython|.*\.py")
# Some of these are Python scripts themselves, in an environment that is not the job's.
WRAPPERS = re.compile(
    r"apptainer|singularity|docker|nvidia-docker|podman(-hpc)?|nerdctl|udocker|enroot|shifter|sarus|ch-run|bwrap|uenv"
    r"|(micro)?mamba|conda|pixi|uvx?|poetry|pipenv|pipx|pdm|hatch|env|pyenv|spack"
)
SHELLS = re.compile(r"(ba|da|z|k|c|tc|fi|a)?sh|make|perl|xargs|parallel|ssh")
PARALLEL_LAUNCHERS = re.compile(r"srun|mpirun|mpiexec(\.\w+)?|jsrun|aprun|ibrun|flux")
# These start the command that follows their options, in the same environment.
PREFIXES = re.compile(r"timeout|nice|ionice|chrt|nohup|setsid|time|stdbuf|taskset|numactl")
PYTHON_GROUPS = ("cublas", "torch", "rpc", "tensorflow", "jax", "libdevice", "libs", "jit")
# How pip and conda start a script whose interpreter's path is too long for a first line.
SHELL_TRAMPOLINE = re.compile(r"""^'''exec' (.*) "\$0" "\$@\"""", re.MULTILINE)


@dataclass(frozen=True)
class Command:
    path: str
    words: Sequence[str]


def find(words: Sequence[str]) -> Command:
    """Asked before the check, so that a mistyped command costs no wait."""
    name = words[0]
    found = shutil.which(name) if name else None
    if found:
        return Command(found, words)
    places = [name] if os.sep in name else [os.path.join(folder, name) for folder in os.get_exec_path()]
    if name and any(os.path.exists(place) and (os.sep in name or os.path.isfile(place)) for place in places):
        raise CannotStart(f"{name}: {'is a folder' if os.path.isdir(name) else 'not executable'}", CANNOT_EXECUTE)
    if re.match(r"\w+=", name):
        raise CannotStart(f"{name}: command not found; set the variable before `gpucheck`", NOT_FOUND)
    hint = f"; did you mean {'python ' if name.endswith('.py') else './'}{name}?" if os.path.isfile(name) else ""
    raise CannotStart(f"{name}: command not found{hint}", NOT_FOUND)


def is_named(pattern: re.Pattern[str], path: str) -> bool:
    return bool(pattern.fullmatch(os.path.basename(path)))


def interpreter_line(path: str) -> list[str] | None:
    """The command in a script's first line; None for a compiled program."""
    try:
        with open(path, "rb") as file:
            head = os.fsdecode(file.read(4096))
    except OSError:
        return None
    if not head.startswith("#!"):
        return None if head.startswith("\x7fELF") else ["sh"]
    words = head[2:].partition("\n")[0].split()
    if trampoline := SHELL_TRAMPOLINE.search(head):
        with contextlib.suppress(ValueError):
            words = shlex.split(trampoline[1])
    if words and os.path.basename(words[0]) == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    return words or ["sh"]


def isolating_flags(arguments: Sequence[str]) -> tuple[str, ...]:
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


def way_in(words: Sequence[str]) -> str:
    """The part of a wrapper's command line that would serve as --via, if that is plain."""
    inner = next((at for at, word in enumerate(words) if at and is_named(PYTHON_PROGRAMS, word)), None)
    prefix = list(words[:inner]) if inner else []
    if not prefix or any(is_named(SHELLS, word) or is_named(PARALLEL_LAUNCHERS, word) for word in prefix):
        return ""
    # These close standard input, on which the probes arrive.
    if "run" in prefix and re.search("docker|podman|nerdctl", prefix[0]):
        prefix = [word for word in prefix if word not in ("-i", "-t", "-it", "-ti")]
        prefix.insert(prefix.index("run") + 1, "-i")
    elif "run" in prefix and is_named(re.compile("conda"), prefix[0]) and "--no-capture-output" not in prefix:
        prefix.insert(prefix.index("run") + 1, "--no-capture-output")
    return shlex.join(prefix)


def past_prefixes(command: Command) -> Command:
    words = command.words
    inner = next((at for at, word in enumerate(words) if at and word[:1] != "-" and shutil.which(word)), None)
    return past_prefixes(find(words[inner:])) if inner and is_named(PREFIXES, words[0]) else command


def python_of(command: Command) -> tuple[str, tuple[str, ...]] | None:
    """The interpreter that the command is or names in its first line, and its options."""
    name = command.words[0]
    if is_named(PYTHON, name):
        return command.path, isolating_flags(command.words[1:])
    line = None if is_named(WRAPPERS, name) or is_named(PARALLEL_LAUNCHERS, name) else interpreter_line(command.path)
    if not (line and is_named(PYTHON, line[0])):
        return None
    if not shutil.which(line[0]):
        raise CannotStart(f"{name}: its interpreter, {line[0]}, was not found", NOT_FOUND)
    return line[0], isolating_flags(line[1:])


def python_behind_via(words: Sequence[str]) -> str | None:
    """Its files cannot be read from here, but a tool such as torchrun lies beside its Python."""
    inner = next((word for word in words if is_named(PYTHON_PROGRAMS, word) and not word.endswith(".py")), "python")
    python = inner if is_named(PYTHON, inner) else os.path.join(os.path.dirname(inner), "python")
    return None if python == "python" else python


def aimed_at(command: Command, request: Request, python_is_typed: bool = False) -> Request:
    """Points the check at the Python that the command will run. A variable's choice yields to the command's own."""
    if request.via:
        return replace(request, python=request.python or python_behind_via(command.words))
    if request.selection.passive:
        return request
    command = past_prefixes(command)
    words, own = command.words, python_of(command)
    if own and not python_is_typed:
        return replace(request, python=own[0], python_flags=own[1])
    if own and os.path.dirname(choose_target(own[0]).path) != os.path.dirname(choose_target(request.python).path):
        return replace(request, notes=(*request.notes, f"the command runs another Python, {own[0]}"))
    if is_named(PARALLEL_LAUNCHERS, words[0]) and not request.python:
        if os.path.basename(words[0]) == "srun" and "SLURMD_NODENAME" not in os.environ:
            # This is a login node, and nothing here says whether the job's nodes are well.
            return replace(
                request,
                launcher="",
                launches_tasks=True,
                selection=Selection(request.selection.catalogue, frozenset(["job.python"])),
            )
        return replace(request, launcher="", launches_tasks=True)
    if request.python:
        return request
    if is_named(WRAPPERS, words[0]) or is_named(SHELLS, words[0]) or interpreter_line(command.path):
        return replace(request, launcher=way_in(words) if is_named(WRAPPERS, words[0]) else "")
    if any(is_named(PYTHON_PROGRAMS, word) or word.endswith(".sh") for word in words[1:]):
        return replace(request, launcher=way_in(words))
    # A compiled program does not care what is wrong with the Python on PATH, unless the options say so.
    named = {name.partition(".")[0] for name in request.selection.only | request.selection.require}
    selection = request.selection.without({*PYTHON_GROUPS, "job.python"} - named)
    if selection is None:
        raise UsageError(f"{words[0]} is not a Python program, and the options leave nothing else to check")
    return replace(request, selection=selection)


def original_environment() -> dict[bytes, bytes]:
    """Under the C locale, Python adds LC_CTYPE to its own."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}


def become(command: Command) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    variables = original_environment()
    try:
        try:
            os.execve(command.path, list(command.words), variables)
        except OSError as error:
            if error.errno != errno.ENOEXEC or interpreter_line(command.path) is None:
                raise
            os.execve("/bin/sh", ["sh", command.path, *command.words[1:]], variables)
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise CannotStart(f"{command.words[0]}: its interpreter was not found", NOT_FOUND) from None
        raise CannotStart(f"{command.words[0]}: {error.strerror}", CANNOT_EXECUTE) from None
