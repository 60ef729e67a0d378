"""Asks the dynamic loader which file a soname really is."""

import ctypes
import os
from typing import Any, Dict, Optional


class SymbolInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def file_of(library: ctypes.CDLL, symbol: str) -> str:
    info = SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(ctypes.cast(library[symbol], ctypes.c_void_p), ctypes.byref(info))
    return os.fsdecode(info.file)


def variable_that_names(path: str) -> Optional[str]:
    if path in os.environ.get("LD_PRELOAD", "").replace(":", " ").split():
        return "LD_PRELOAD"
    entries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    folder = os.path.normpath(os.path.dirname(path))
    return "LD_LIBRARY_PATH" if any(entry and os.path.normpath(entry) == folder for entry in entries) else None


def loaded_library(soname: str, symbol: str) -> Dict[str, Any]:
    library = ctypes.CDLL(soname)
    if not hasattr(library, symbol):
        raise OSError(f"the {soname} that loads has no {symbol}")
    path = file_of(library, symbol)
    return {"path": path, "real_path": os.path.realpath(path), "named_by": variable_that_names(path)}
