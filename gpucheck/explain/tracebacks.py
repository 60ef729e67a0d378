"""Reads a Python traceback, plain, from a notebook or from rich, out of lines that other ranks interleave."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpucheck.explain.lines import Line

HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(
    r"""File\ "(?P<file>[^"]+)",\ line\ (?P<line>\d+)(?:,\ in\ (?P<function>\S+))?
    | (?:File\ )?(?P<short_file>[^\s"]+\.py):(?P<short_line>\d+),?(?:\ in\ (?P<short_function>[\w.<>]+))?(?:\(.*|\ *)$
    | (?P<cell>Cell\ In\ ?\[\d+\]|Input\ In\ \[\d+\]|<ipython-input-[\w-]+>|\S+\.py(?=\ in\ ))
      (?:,\ line\ (?P<cell_line>\d+))?
    """,
    re.VERBOSE,
)
_ARROW = re.compile(r"(?:-+>|❱) +(\d+)[ │]*(.*)")
# Source code that a traceback quotes mentions errors that never happened.
QUOTED_SOURCE = re.compile(r"[ │]*(?:-+> *|❱ *)?\d{1,5} |\s+(?:raise|except|if|assert) |\s+f?[\"']")
EXCEPTION = re.compile(
    r"(?:(?:[\w.]+\.)?(?:[A-Z_]\w*)?(?:Error|Exception|Interrupt|StopIteration)|(?:[a-z_]\w*\.)+(?:[A-Z]\w+|error|gaierror))(?::|$)"
)
# How a job dies before or outside Python, by fixed string.
OTHER_ERRORS = {
    "what():  ": "",
    "Fatal Python error": "",
    "command not found": "",
    ": can't open file ": "",
    "Lmod has detected the following error": "",
    "Unable to locate a modulefile": "",
    ": error: ": r"^(?:\S+\.py|srun|sbatch|torchrun): error: ",
    ": No such file or directory": r": line \d+: |execve\(\)",
    ": Permission denied": r": line \d+: |execve\(\)",
}
_LIBRARY = re.compile(
    r"[/\\](?:site|dist)-packages[/\\]|/lib(?:64)?/python\d|^<(?!ipython|stdin)|/torchinductor_|/bin/[\w-]+$"
)
# Raised in the parent on a worker's behalf; the worker's own traceback follows.
RELAYED = re.compile(r"Caught \w+ in (?:DataLoader|replica|pin memory)|Process(?:Raised)?Exception|RemoteTraceback")


@dataclass(frozen=True)
class Frame:
    file: str
    line: str | None
    function: str | None
    source: str = ""

    def __str__(self) -> str:
        place = self.file + (f":{self.line}" if self.line else "") + (f" in {self.function}" if self.function else "")
        return f"{place}: {self.source}" if self.source else place


@dataclass(frozen=True)
class Traceback:
    file: int
    start: int
    end: int
    exception: Line
    own_frame: Frame | None = None
    last_source: str = ""
    wraps_previous: bool = False  # raised `from` the exception before it


def _frame_in(text: str) -> Frame | None:
    match = _FRAME.match(text)
    if match is None:
        return None
    return Frame(
        match["file"] or match["short_file"] or match["cell"],
        match["line"] or match["short_line"] or match["cell_line"],
        match["function"] or match["short_function"],
    )


def read_traceback(file: int, start: int, header: Line, following: Iterable[tuple[int, Line]]) -> Traceback | None:
    frames: list[Frame] = []
    last_frame = start, header
    for number, line in following:
        if line.writer != header.writer:
            continue
        text = line.text.strip(" \t│|")
        if frame := _frame_in(text):
            frames.append(frame)
            last_frame = number, replace(line, text=f"{text} (the traceback is cut off after this)")
        elif frames and (arrow := _ARROW.match(text)):
            frames[-1] = replace(frames[-1], line=arrow[1], source=arrow[2].strip()[:200])
        elif EXCEPTION.match(text):
            end, exception = number, replace(line, text=text)
            break
        elif frames and not frames[-1].source and line.text.startswith("   ") and not text[:1].isdigit():
            frames[-1] = replace(frames[-1], source=text[:200])
    else:
        if not frames:
            return None
        end, exception = last_frame
    own = next((frame for frame in reversed(frames) if not _LIBRARY.search(frame.file)), None)
    return Traceback(file, start, end, exception, own, frames[-1].source if frames else "")
