"""Looking at files that may be missing or forbidden."""

import os
from typing import Iterable, List


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def names_in(folder: str) -> List[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def unique(items: Iterable[str]) -> List[str]:
    return list(dict.fromkeys(items))


def search_path(variable: str) -> List[str]:
    return unique(filter(None, os.environ.get(variable, "").split(os.pathsep)))
