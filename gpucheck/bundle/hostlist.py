"""Slurm's host lists, such as gpu[01-03,07]."""

import re
from collections.abc import Iterator
from itertools import islice

MOST_HOSTS = 4096
HOST = re.compile(r"[A-Za-z0-9](?:[\w.-]|\[[0-9,-]+\]){0,100}")


def names_for(pattern: str) -> Iterator[str]:
    match = re.search(r"\[([0-9,-]+)\]", pattern)
    if not match:
        yield pattern
        return
    for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", match[1]):
        for number in range(int(first), int(last or first) + 1)[:MOST_HOSTS]:
            for rest in names_for(pattern[match.end() :]):
                yield pattern[: match.start()] + str(number).zfill(len(first)) + rest


def expand(hosts: str) -> list[str]:
    return list(islice((name for pattern in HOST.findall(hosts) for name in names_for(pattern)), MOST_HOSTS))


def short(host: str) -> str:
    return host.partition(".")[0]
