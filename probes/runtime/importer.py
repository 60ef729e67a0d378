"""Makes the sources that arrived on standard input importable, with no file on disk."""

import importlib.machinery
import linecache
import os
import sys
from types import ModuleType
from typing import Any, Dict, Optional

_PACKAGE = "_gpucheck_probes"
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class _MemoryImporter:
    def __init__(self, sources: Dict[str, str]) -> None:
        self.sources = {f"{_PACKAGE}.{name}": source for name, source in sources.items()}
        self.packages = {_PACKAGE, *(name.rpartition(".")[0] for name in self.sources)}
        self.sources.update(dict.fromkeys(self.packages, ""))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[importlib.machinery.ModuleSpec]:
        loader: Any = self
        if name not in self.sources:
            return None
        return importlib.machinery.ModuleSpec(name, loader, is_package=name in self.packages)

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        module.__file__ = filename = "/" + module.__name__.replace(".", "/") + ".py"
        # Tracebacks, TorchScript and Triton read source through linecache.
        linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        # The probes need the standard library, even if a signal.py or json.py on PYTHONPATH hides it from the job.
        jobs_path = sys.path[:]
        sys.path.sort(key=lambda entry: not entry.startswith(_STANDARD_LIBRARY) or "-packages" in entry)
        try:
            exec(compile(source, filename, "exec"), vars(module))
        finally:
            sys.path[:] = jobs_path


def start(sources: Dict[str, str]) -> None:
    sys.meta_path.insert(0, _MemoryImporter(sources))
    importlib.import_module(_PACKAGE + ".runtime.supervisor").main()
