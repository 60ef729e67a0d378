"""Bounded excerpts of logs: the start, the lines around each finding, and the end."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterator

from gpucheck.bundle.case import Case
from gpucheck.errors import UsageError
from gpucheck.explain import reader
from gpucheck.wording import count

HEAD, BEFORE, AFTER, TAIL = 30, 40, 20, 60
MOST_FILES, MOST_PLACES, LONGEST_LINE = 12, 6, 2000


@contextlib.contextmanager
def rereadable(logs: list[str]) -> Iterator[dict[str, str]]:
    """Maps paths to the names given. A pipe can be read only once, so it is copied to a file that has no name."""
    with contextlib.ExitStack() as stack:
        paths = {}
        for name in dict.fromkeys(logs):
            if name != "-" and (os.path.isfile(name) or os.path.isdir(name) or not os.path.exists(name)):
                paths[name] = name
                continue
            try:
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb")), copy)
                copy.flush()
            except OSError as error:
                raise UsageError(f"cannot read {name}: {error.strerror}") from None
            paths[f"/proc/self/fd/{copy.fileno()}"] = name
        yield paths


def shortened(line: str) -> str:
    """Cut between words: half a secret is no longer recognised as one."""
    if len(line) <= LONGEST_LINE:
        return line
    # The reader keeps the end of a very long line, so its first words may have lost the name that marks them.
    head = " ".join(line[: LONGEST_LINE // 2].split()[:-1]) if len(line.encode()) < reader.LONGEST_LINE - 4 else ""
    return f"{head} [...] {' '.join(line[-LONGEST_LINE // 2 :].split()[4:])}".strip()


def excerpt(path: str, places: list[int]) -> str:
    wanted = set(range(1, HEAD + 1)).union(*(range(at - BEFORE, at + AFTER + 1) for at in places[:MOST_PLACES]))
    kept: dict[int, str] = {}
    tail: deque[tuple[int, str]] = deque(maxlen=TAIL)
    for numbered in reader.numbered_lines(path):
        tail.append(numbered)
        if numbered[0] in wanted:
            kept[numbered[0]] = numbered[1]
    lines, previous = [], 0
    for number, line in sorted((kept | dict(tail)).items()):
        if number > previous + 1:
            lines.append(f"[... {count(number - previous - 1, 'line')} left out; line {number} follows ...]")
        lines.append(shortened(line))
        previous = number
    return "".join(line + "\n" for line in lines)


def attach(case: Case, names: dict[str, str]) -> None:
    """Also gives copied pipes their names back."""
    assert case.diagnosis
    places: dict[str, list[int]] = {}
    for finding in case.diagnosis.findings:
        if finding.file and finding.line:
            places.setdefault(finding.file, []).append(finding.line)
        finding.file = finding.file and names.get(finding.file, finding.file)
    paths = list(dict.fromkeys([*places, *(file.path for file in case.diagnosis.files if os.path.isfile(file.path))]))
    for path in paths[:MOST_FILES]:
        name = "stdin" if names.get(path) == "-" else names.get(path, path)
        try:
            text = excerpt(path, places.get(path, []))
            case.attach(f"logs/{os.path.basename(name).removesuffix('.gz')}", f"excerpts of {name}", text)
        except UsageError as error:
            case.missing[f"excerpts of {name}"] = str(error)
    if len(paths) > MOST_FILES:
        case.missing[f"excerpts of {count(len(paths) - MOST_FILES, 'more log')}"] = "left out, to keep the bundle small"
    for file in case.diagnosis.files:
        file.path = names.get(file.path, file.path)
