"""Reads and writes JSON reports."""

import contextlib
import json
import os
import sys
import tempfile

import msgspec

from gpucheck.errors import UsageError
from gpucheck.report.model import SCHEMA, Report

LARGEST_REPORT = 32 << 20


def to_json(report: Report) -> str:
    return json.dumps(msgspec.to_builtins(report), indent=2) + "\n"


def load(path: str) -> Report:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            data = file.read(LARGEST_REPORT + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_REPORT:
        raise UsageError(f"{path} is not a gpucheck report: it is larger than {LARGEST_REPORT >> 20} MB")
    try:
        document = json.loads(data)  # also takes a BOM, UTF-16 and UTF-32
        schema = document.get("schema") if isinstance(document, dict) else None
        if isinstance(schema, int) and schema > SCHEMA:
            raise UsageError(f"{path} has report schema {schema}, and this gpucheck reads up to {SCHEMA}: upgrade it")
        return msgspec.convert(document, Report)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a whole gpucheck JSON report: {error}") from None


def is_stream(path: str) -> bool:
    """/dev/stdout or a pipe is written to, never replaced."""
    return (
        os.path.exists(path) and not os.path.isdir(path) and (not os.path.isfile(path) or path.startswith("/dev/std"))
    )


def ensure_writable(path: str) -> None:
    """Asked before the run, so that a mistyped path costs no wait."""
    if not path or os.path.isdir(path) or path.endswith(os.sep):
        raise UsageError(f"--save needs a file's name, and '{path}' is not one")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"cannot write {path}: Permission denied")
    try:
        if not is_stream(path):
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def save(report: Report, path: str) -> None:
    try:
        if is_stream(path):
            with open(path, "a", encoding="ascii") as stream:
                stream.write(to_json(report))
        else:
            replace(os.path.realpath(path), to_json(report))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def replace(path: str, text: str) -> None:
    draft = os.path.join(os.path.dirname(path), f".gpucheck-{os.urandom(6).hex()}")
    try:
        with open(draft, "x", encoding="ascii") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(draft, os.stat(path).st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
