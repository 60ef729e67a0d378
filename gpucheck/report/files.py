"""Reads JSON reports, and writes files atomically."""

import contextlib
import functools
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from gpucheck.errors import UsageError
from gpucheck.report.model import SCHEMA, ClusterReport, LogReport, NodeReport, Report

R = TypeVar("R", NodeReport, ClusterReport)

LARGEST_FILE, LARGEST_CLUSTER_FILE = 32 << 20, 1 << 30
DEEPEST_NESTING = 64
CLUSTER_START = re.compile(rb'"kind"\s*:\s*"cluster"')

AnyReport = Report | LogReport | ClusterReport


def encoded(document: object) -> bytes:
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:  # an undecodable byte in a path
        return json.dumps(msgspec.to_builtins(document), ensure_ascii=False).encode("utf-8", "replace")


def packed(report: Report) -> NodeReport:
    return compact(msgspec.json.decode(encoded(report), type=NodeReport))


def compact(report: NodeReport) -> NodeReport:
    """Also lets go of the file's text, which the facts were a view of."""
    report.facts = msgspec.Raw(msgspec.json.format(report.facts, indent=-1))
    return report


def within_depth(document: object, name: str) -> Any:
    """Redaction and comparison walk a report by recursion."""
    level = [document]
    for _ in range(DEEPEST_NESTING + 1):
        holders = [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)]
        if not holders:
            return document
        level = [item for holder in holders for item in holder]
    raise UsageError(f"{name} is not a gpucheck report: it is nested more than {DEEPEST_NESTING} levels deep")


def unpacked(report: NodeReport) -> Report:
    facts = within_depth(msgspec.json.decode(report.facts), f"the report of {report.host}")
    fields = msgspec.structs.asdict(report)
    fields["facts"] = facts if isinstance(facts, dict) else {}
    return Report(**fields)


def pieces(document: msgspec.Struct) -> Iterator[bytes]:
    """A cluster's JSON comes a node a line, and is never whole in memory."""
    if not isinstance(document, ClusterReport):
        yield json.dumps(msgspec.to_builtins(document), indent=2).encode() + b"\n"
        return
    head = msgspec.to_builtins(msgspec.structs.replace(document, nodes={}))
    yield json.dumps(head, indent=2).removesuffix("}\n}").encode()
    for number, (name, node) in enumerate(document.nodes.items()):
        yield b"%s\n    %s: %s" % (b"," * bool(number), encoded(name), encoded(node))
    yield b"\n  }\n}\n"


def to_json(document: msgspec.Struct) -> str:
    return b"".join(pieces(document)).decode("utf-8", "replace")


def read(path: str) -> bytearray:
    data, limit = bytearray(), LARGEST_FILE
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            while len(data) <= limit and (more := file.read(1 << 20)):
                data += more
                if len(data) > limit and CLUSTER_START.search(data, 0, LARGEST_FILE):
                    limit = LARGEST_CLUSTER_FILE
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise UsageError(f"{path} is not a gpucheck report or bundle: it is larger than {limit >> 20} MB")
    return data


def quickly(data: bytes | bytearray, kind: type[R]) -> R | None:
    """None for all but plain UTF-8 of this kind: `parse` then reads it, or says what is wrong."""
    try:
        report = msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return report if report.schema <= SCHEMA else None


def parse(data: bytes | bytearray, name: str) -> AnyReport:
    if cluster := quickly(data, ClusterReport):
        return cluster
    try:
        document = within_depth(json.loads(data), name)  # also takes a BOM, UTF-16 and UTF-32
        fields = document if isinstance(document, dict) else {}
        schema = fields.get("schema")
        if isinstance(schema, int) and schema > SCHEMA:
            raise UsageError(f"{name} has report schema {schema}, and this gpucheck reads up to {SCHEMA}: upgrade it")
        if fields.get("kind") == "log":
            return msgspec.convert(document, LogReport)
        if fields.get("kind") == "cluster":
            return msgspec.json.decode(encoded(document), type=ClusterReport)
        return msgspec.convert(document, Report)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{name} is not a whole gpucheck JSON report: {error}") from None


def load(path: str) -> AnyReport:
    return parse(read(path), path)


def is_stream(path: str) -> bool:
    """/dev/stdout or a pipe is written to, never replaced."""
    return (
        os.path.exists(path) and not os.path.isdir(path) and (not os.path.isfile(path) or path.startswith("/dev/std"))
    )


def ensure_writable(path: str, option: str = "--save", make_folder: bool = False) -> None:
    """Try the file's folder before the run, so that a mistyped path costs no wait."""
    if not path or os.path.isdir(path) or path.endswith(os.sep):
        raise UsageError(f"{option} needs a file's name, and '{path}' is not one")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"cannot write {path}: Permission denied")
    try:
        if not is_stream(path):
            folder = os.path.dirname(os.path.realpath(path))
            if make_folder and not os.path.exists(folder):
                os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def save(report: AnyReport, path: str) -> None:
    write(path, pieces(report))


def write(path: str, content: bytes | Iterable[bytes], private: bool = False) -> None:
    data = [content] if isinstance(content, bytes) else content
    try:
        if is_stream(path):
            with open(path, "ab") as stream:
                stream.writelines(data)
        else:
            replace(os.path.realpath(path), data, private)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def replace(path: str, data: Iterable[bytes], private: bool) -> None:
    """A private file is never readable by others, even as a draft. Any other keeps the mode that it had."""
    draft = os.path.join(os.path.dirname(path), f".gpucheck-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=0o600 if private else 0o666)) as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(draft, 0o600 if private else os.stat(path).st_mode)
            file.writelines(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
