"""Writes this process's records into the run's folder."""

import sys
from json import dumps
from os import getpid, replace
from typing import Any, Optional

folder = ""
_open = open  # bound now, as the imports are, before a test of the program's can mock it


def path_of(kind: str) -> str:
    """Named by the process's number and start time, since numbers repeat."""
    with _open("/proc/self/stat", "rb") as file:
        started = int(file.read().rpartition(b")")[2].split()[19])
    return f"{folder}/{kind}-{getpid()}-{started}"


def save_text(kind: str, text: str) -> None:
    """No descriptor is kept, since a program may close them all and use their numbers again."""
    try:
        path = path_of(kind)
        with _open(path + ".new", "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
        replace(path + ".new", path)
    except OSError:
        return


def save(kind: str, content: Any) -> None:
    save_text(kind, dumps(content, ensure_ascii=False))


def process_group() -> Optional[Any]:
    """torch's default one, once the program has opened it."""
    try:
        return sys.modules["torch.distributed"].group.WORLD
    except Exception:  # torch may be half imported
        return None
