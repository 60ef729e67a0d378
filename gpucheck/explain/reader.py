"""Streams a log, however it was saved, as bounded chunks of UTF-8 without colour codes."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from gpucheck.errors import UsageError
from gpucheck.explain.wrapped import unwrap_json

CHUNK = 1 << 20
LONGEST_LINE = 4000
_STANDARD_INPUT = "-"
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_NO_BREAK_SPACE = "\xa0".encode()
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_UNREADABLE = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd", b"\x7fELF": "a program"}
# In a folder, source code that mentions an error must not be taken for a log of it.
_NOT_LOGS = (".py", ".sh", ".sbatch", ".slurm", ".c", ".cpp", ".cu", ".h", ".md", ".rst", ".toml", ".yaml", ".yml")


class DamagedLog(Exception):
    """Raised after everything readable has been yielded."""


class NotALog(UsageError):
    pass


def _refuse_other_files(path: str, head: bytes) -> None:
    """Raise for a gpucheck report or bundle, whose quoted errors were already judged with more facts."""
    if re.match(rb'\s*\{\s*"schema": ?\d+,\s*"kind"', head):
        raise NotALog(f"{path} is a gpucheck report, not a log; `gpucheck show` displays it")
    if head[257:262] == b"ustar":
        raise NotALog(f"{path} is a tar archive; `gpucheck show` displays a bundle, and any other needs unpacking")


def _encoding_of(head: bytes) -> str | None:
    """Recognise UTF-16 and UTF-32. None for UTF-8 and the other encodings that keep ASCII as it is."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[0:64:2], head[1:64:2]
    if len(odd) > 3 and ((all(even) and not any(odd)) or (all(odd) and not any(even))):
        return "utf-16-le" if all(even) else "utf-16-be"
    return None


def _looks_like_a_log(path: str) -> bool:
    if path.endswith(_NOT_LOGS) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            head = file.read(1024)
    except OSError:
        return True  # reading it will say why not
    compressed = head.startswith(tuple(_DECOMPRESSORS)) and ".tar." not in path
    return compressed or bool(_encoding_of(head)) or b"\0" not in head


def _natural_order(path: str) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"([0-9]+)", path)]


def expand(paths: Sequence[str]) -> list[str]:
    files = []
    for path in paths:
        if path != _STANDARD_INPUT and os.path.isdir(path):
            found: list[str] = []
            for folder, subfolders, names in os.walk(path):
                subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "site-packages"]
                found += filter(_looks_like_a_log, (os.path.join(folder, name) for name in names))
            if not found:
                raise UsageError(f"{path} holds no log files")
            files += sorted(found, key=_natural_order)
        else:
            files.append(path)
    return list(dict.fromkeys(files))


class _Replayed(io.RawIOBase):
    """A stream whose first bytes were already read. A pipe cannot seek, and may give fewer when peeked at."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self.head, self.rest = head, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self.head = self.head[: len(buffer)], self.head[len(buffer) :]
        data = data or self.rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _blocks(path: str) -> Iterator[bytes]:
    try:
        file = contextlib.nullcontext(sys.stdin.buffer) if path == _STANDARD_INPUT else open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    with file as source:
        pending: list[bytes] = []
        try:
            head = source.read(8)
            if kind := next((kind for magic, kind in _UNREADABLE.items() if head.startswith(magic)), None):
                raise NotALog(f"{path} is {kind}, not a log; unpack it, or pipe the log to `gpucheck explain -`")
            opener = next((opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None)
            stream: Any = opener(_Replayed(head, source)) if opener else source
            pending, size = ([] if opener else [head]), 0
            # In small reads, so that damage near the end of an archive loses only the end.
            while data := stream.read1(CHUNK):
                pending.append(data)
                if (size := size + len(data)) >= CHUNK:
                    yield b"".join(pending)
                    pending, size = [], 0
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            yield b"".join(pending)
            raise DamagedLog(str(error)) from None
        yield b"".join(pending)


def _in_utf8(source: Iterator[bytes]) -> Iterator[bytes]:
    first = next(source)
    encoding = _encoding_of(first)
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    yield decoder.decode(first).encode() if decoder else first.removeprefix(codecs.BOM_UTF8)
    for block in source:
        yield decoder.decode(block).encode() if decoder else block


def _cut_point(data: bytes) -> int:
    """Where to end a chunk: after its last whole line, unless the rest is too long to carry over."""
    end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
    return end if len(data) - end < CHUNK else len(data)


def chunks(path: str) -> Iterator[bytes]:
    """Yield the log in whole lines, unless a line is longer than a chunk. The file's line numbers are kept."""
    rest, notebook = b"", None

    def tidy(data: bytes) -> bytes:
        data = unwrap_json(data, bool(notebook))
        if _NO_BREAK_SPACE[:1] in data:  # as in a log pasted from a web page or a mail
            data = data.replace(_NO_BREAK_SPACE, b" ")
        return _COLOUR.sub(b"", data) if b"\x1b" in data else data

    try:
        for block in _in_utf8(_blocks(path)):
            if notebook is None:
                _refuse_other_files(path, block)
                notebook = bool(re.match(rb'\s*\{\s*"(cells|metadata|nbformat)"', block))
            data = rest + block
            end = _cut_point(data)
            rest = data[end:]
            if end:
                yield tidy(data[:end])
    except DamagedLog:
        yield tidy(rest)
        raise
    if rest:
        yield tidy(rest)


def numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yield each line and its number. A very long one keeps its end, where an error follows a progress bar."""
    number, carried = 0, b""
    with contextlib.suppress(DamagedLog):
        for chunk in chunks(path):
            *lines, carried = (carried[-LONGEST_LINE:] + chunk).split(b"\n")
            for number, line in enumerate(lines, number + 1):  # noqa: B020
                yield number, line[-LONGEST_LINE:].rstrip(b"\r").decode("utf-8", "replace")
    if carried:
        yield number + 1, carried[-LONGEST_LINE:].decode("utf-8", "replace")
