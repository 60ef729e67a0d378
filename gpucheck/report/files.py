"""Reads JSON reports, and writes files atomically."""

import contextlib
import functools
import json
import os
import sys
import tempfile

import msgspec

from gpucheck.errors import UsageError
from gpucheck.report.model import SCHEMA, LogReport, Report

LARGEST_FILE = 32 << 20


def to_json(document: msgspec.Struct) -> str:
    return json.dumps(msgspec.to_builtins(document), indent=2) + "\n"


def read(path: str) -> bytes:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise UsageError(f"{path} is not a gpucheck report or bundle: it is larger than {LARGEST_FILE >> 20} MB")
    return data


def parse(data: bytes, name: str) -> Report | LogReport:
    try:
        document = json.loads(data)  # also takes a BOM, UTF-16 and UTF-32
        fields = document if isinstance(document, dict) else {}
        schema = fields.get("schema")
        if isinstance(schema, int) and schema > SCHEMA:
            raise UsageError(f"{name} has report schema {schema}, and this gpucheck reads up to {SCHEMA}: upgrade it")
        if fields.get("kind") == "log":
            return msgspec.convert(document, LogReport)
        return msgspec.convert(document, Report)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{name} is not a whole gpucheck JSON report: {error}") from None


def load(path: str) -> Report | LogReport:
    return parse(read(path), path)


def is_stream(path: str) -> bool:
    """/dev/stdout or a pipe is written to, never replaced."""
    return (
        os.path.exists(path) and not os.path.isdir(path) and (not os.path.isfile(path) or path.startswith("/dev/std"))
    )


def ensure_writable(path: str, option: str = "--save") -> None:
    """Asked before the run, so that a mistyped path costs no wait."""
    if not path or os.path.isdir(path) or path.endswith(os.sep):
        raise UsageError(f"{option} needs a file's name, and '{path}' is not one")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"cannot write {path}: Permission denied")
    try:
        if not is_stream(path):
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def save(report: Report | LogReport, path: str) -> None:
    write(path, to_json(report).encode())


def write(path: str, data: bytes, private: bool = False) -> None:
    try:
        if is_stream(path):
            with open(path, "ab") as stream:
                stream.write(data)
        else:
            replace(os.path.realpath(path), data, private)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def replace(path: str, data: bytes, private: bool) -> None:
    """A private file is never readable by others, even as a draft. Any other keeps the mode that it had."""
    draft = os.path.join(os.path.dirname(path), f".gpucheck-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=0o600 if private else 0o666)) as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(draft, 0o600 if private else os.stat(path).st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
