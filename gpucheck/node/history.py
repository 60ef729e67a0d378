"""Remembers, in a folder that all users share, the nodes that failed for the site's reasons.

Any user can put anything there. So a file gives only a node's name, check ids and a sentence to display, and who wrote
it and when is taken from the file system.
"""

import contextlib
import os
import pwd
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gpucheck import hostlist
from gpucheck.domains.directives.facts import RememberedFailure
from gpucheck.domains.policy import Policy
from gpucheck.errors import UsageError
from gpucheck.report.model import ClusterReport, Finding, Report
from gpucheck.schedulers.current import node_name

_LARGEST_FILE, _MOST_FILES, _LONGEST_SUMMARY, _CLOCK_SKEW = 16 << 10, 20_000, 300, 300


class _Entry(Struct):
    node: str
    checks: Annotated[
        list[Annotated[str, Meta(pattern=r"^[a-z]{1,20}\.[a-z0-9_]{1,40}\Z")]], Meta(min_length=1, max_length=50)
    ]
    summary: Annotated[str, Meta(max_length=_LONGEST_SUMMARY)]
    gpus: list[str] = []  # that failed; a job that has only others shows nothing


def _entries(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result, _Entry]]:
    with os.scandir(folder) as listing:
        paths = [
            one.path
            for one in islice(listing, _MOST_FILES)
            if one.name.startswith(prefix) and one.name.endswith(".json")
        ]
    for path in paths:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            # Neither a link to another's file, nor a pipe that would never end.
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                found = os.fstat(file.fileno())
                data = file.read(_LARGEST_FILE) if stat.S_ISREG(found.st_mode) else b""
            entry = msgspec.json.decode(data, type=_Entry)
            if hostlist.is_name(entry.node):
                yield path, found, entry


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def recent_failures(policy: Policy) -> list[RememberedFailure]:
    """The latest first. Raises UsageError if the folder cannot be listed."""
    try:
        aged = [(time.time() - found.st_mtime, found.st_uid, entry) for _, found, entry in _entries(policy.history)]
    except OSError as error:
        raise UsageError(f"cannot read the history folder {policy.history}: {error.strerror}") from None
    return [
        RememberedFailure(entry.node, entry.checks, entry.summary, _user_name(uid), max(0, age))
        for age, uid, entry in sorted(aged, key=lambda one: one[0])
        if -_CLOCK_SKEW < age < policy.history_hours * 3600
    ]


def _remember_node(folder: str, node: str, findings: Sequence[Finding], hours: float) -> None:
    failures = [one for one in findings if one.status == "fail" and one.owner == "site"]
    cured = {one.id for one in findings if one.status == "pass"} - {one.id for one in findings if one.is_problem}
    tried = {one.subject for one in findings if one.status != "skip"}
    for path, found, entry in _entries(folder, prefix=f"{node}."):
        was_tried = tried.issuperset(entry.gpus)
        is_over = (was_tried and cured.issuperset(entry.checks)) or found.st_mtime < time.time() - hours * 3600
        is_replaced = failures and was_tried and found.st_uid == os.geteuid()
        if entry.node == node and (is_over or is_replaced):
            with contextlib.suppress(OSError):  # the folder lets only its writer and root do so
                os.remove(path)
    if failures:
        entry = _Entry(node, list(dict.fromkeys(one.id for one in failures)), failures[0].summary[:_LONGEST_SUMMARY])
        entry.gpus = sorted({one.subject for one in failures if one.subject and one.subject != node})
        descriptor, _ = tempfile.mkstemp(".json", f"{node}.", folder)  # a name that nobody can have taken first
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o644)
            file.write(msgspec.json.encode(entry))


def remember(report: Report | ClusterReport, policy: Policy) -> None:
    """Note the report's bad nodes, and forget those whose failed checks now pass. Raises OSError."""
    if isinstance(report, Report):
        by_node = {node_name() or hostlist.short(report.host): report.findings}
    else:
        by_node = {
            name: [*node.findings, *(one for one in report.findings if one.subject == name)]
            for name, node in report.nodes.items()
        }
        for findings in by_node.values():  # these pass for all the nodes at once
            findings += [one for one in report.findings if one.status == "pass"]
    for node, findings in by_node.items():
        if hostlist.is_name(node):
            _remember_node(policy.history, node, findings, policy.history_hours)
