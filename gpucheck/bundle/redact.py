"""Passes every string of a case through the scrubber and, for a public bundle, the aliases."""

import functools
import os
import re
import socket
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from gpucheck.bundle.aliases import Aliases
from gpucheck.bundle.case import Case
from gpucheck.bundle.recorded import recorded_boards
from gpucheck.bundle.secrets import REMOVED, Secrets, is_secret_name
from gpucheck.domains.catalogue import CHECKS
from gpucheck.explain.catalogue import signatures

# What scripts and gpucheck itself rely on. None of it is outside text.
FIXED = {"kind", "gpucheck", "verdict", "status", "owner", "caused_by", "state", "chosen_by", "source", "framework"}
NAMES = {"host", "node", "nodes", "user", "exclude"}


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from strings_in([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings_in(item)


def rewritten(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """`change` gets each string and the name of its field."""
    if isinstance(value, str):
        return (
            value if key in FIXED or (key == "id" and re.fullmatch(r"[a-z_]+\.[\w.-]+", value)) else change(value, key)
        )
    if isinstance(value, dict):
        # A key that is no identifier is outside text, such as a path.
        return {k if k.isidentifier() else change(k, ""): rewritten(v, change, k) for k, v in value.items()}
    return [rewritten(item, change, key) for item in value] if isinstance(value, list | tuple) else value


def vocabulary() -> set[str]:
    """The words by which faults are recognised and described, which must outlast a user or host of that name."""
    texts = [text for signature in signatures() for text in (signature.id, *signature.anchors)]
    texts += [f"{check.id} {check.title}" for check in CHECKS.values()]
    return set(re.findall(r"[a-z0-9]+", " ".join(texts).lower()))


def aliases_for(case: Case, texts: list[str]) -> Aliases:
    aliases, job = Aliases(vocabulary()), case.job
    aliases.add("user", [case.user, job.user if job else None])
    aliases.add("host", [*case.nodes, case.report.host if case.report else None, socket.gethostname()])
    aliases.add("host", [node.host for node in case.cluster_nodes])
    boards = [board for report in (case.report, *case.cluster_nodes) for board in recorded_boards(report)]
    aliases.add("serial", [board.serial for board in (*case.boards, *boards)])
    for home in (os.path.expanduser("~"), os.path.realpath(os.path.expanduser("~"))):
        aliases.add_home(home, case.user or home)
    aliases.learn("\n".join(texts))
    return aliases


def without_secrets(case: Case) -> Case:
    document, secrets = msgspec.to_builtins(case), Secrets(os.environ)
    for text in dict.fromkeys(strings_in(document)):
        secrets.learn(text)

    @functools.cache  # a cluster's nodes say the same things
    def scrub(text: str, key: str) -> str:
        return REMOVED if key.isidentifier() and is_secret_name(key) else secrets.scrub(text)

    return msgspec.convert(rewritten(document, scrub), Case)


def with_aliases(case: Case) -> Case:
    document = msgspec.to_builtins(case)
    aliases = aliases_for(case, list(dict.fromkeys(strings_in(document))))

    @functools.cache
    def rename(text: str, key: str) -> str:
        is_node = key == "subject" and aliases.kinds.get(text) == "host"
        return aliases.name(text) if key in NAMES or is_node else aliases.apply(text)

    return msgspec.convert(rewritten(document, rename), Case)
