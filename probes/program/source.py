"""Reads the program and the user's modules that it reaches, and lists what they import. Nothing of theirs is run."""

import ast
import os
import re
import sys
import warnings
from importlib.machinery import ModuleSpec
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

from ..runtime.files import read
from ..runtime.steps import step
from .constants import dotted
from .habits import habits_in, models_in
from .modules import (
    file_of,
    find_below,
    find_top,
    folders_of,
    is_mere_folder,
    is_own,
    loaded_at_start,
    may_have,
    relative,
    source_of,
)
from .nearby import nearest_path, similar_name
from .preparation import WORTH_A_LOOK, Preparation, changes_the_search

MOST_MODULES, _LARGEST_MODULE = 2000, 8 << 20
_CERTAIN, _LIKELY, _OPTIONAL, _GUARDED = range(4)
_CERTAINTIES = ("certain", "likely", "optional", "guarded")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_NEVER_AT_RUN_TIME = re.compile(r"TYPE_CHECKING|version_info|'platform'|'PY[23]'")
_STOPS = ("exit", "quit", "sys.exit", "os._exit")


class _Chance(NamedTuple):
    """How sure it is that a statement runs, and that its failure ends the job."""

    level: int
    doubt: Optional[str] = None

    def at_most(self, level: int, doubt: Optional[str] = None) -> "_Chance":
        return self if self.level >= level else _Chance(level, doubt)


class _Module:
    def __init__(self, shown: str, file: Optional[str], package: Optional[str], is_main: bool = False) -> None:
        self.shown, self.package, self.is_main = shown, package, is_main
        self.constants: Dict[str, Any] = {"__file__": file} if file else {}
        self.hiders: Dict[str, ModuleSpec] = {}  # its names for the user's modules that hide installed ones
        self.text = ""


def _root_of(spec: ModuleSpec) -> str:
    """The folder on the path in which a top-level module was found."""
    return os.path.dirname((folders_of(spec) or [spec.origin or ""])[0])


class _Reader:
    def __init__(self, first: List[str], reached_line: int) -> None:
        self.preparation, self.reached_line = Preparation(first), reached_line
        self.folder = first[0] if first else os.getcwd()
        self.imports: Dict[Tuple[str, ...], Dict[str, Any]] = {}
        self.problems: Dict[Tuple[str, str], Dict[str, Any]] = {}
        self.habits: Dict[str, str] = {}
        self.models: Dict[str, str] = {}
        self.levels: Dict[str, int] = {}  # by file, the surest at which it has been read
        self.found: Dict[str, Optional[ModuleSpec]] = {}  # as in sys.modules, which no later change of the path affects
        self.texts: List[str] = []
        self.later: List[Tuple[_Module, List[ast.stmt], _Chance]] = []  # the bodies of functions
        self.complete = True
        self.too_large: Optional[str] = None

    def problem(self, kind: str, place: str, chance: _Chance, name: str = "", **more: Any) -> None:
        known = self.problems.get((kind, name or place))
        if chance.level <= _LIKELY and not (known and (chance.doubt or not known["doubt"])):
            self.problems[kind, name or place] = dict(more, kind=kind, place=place, name=name, doubt=chance.doubt)

    def _parse(self, module: _Module, source: bytes, chance: _Chance) -> Optional[ast.Module]:
        try:
            tree = ast.parse(source, module.shown)
            if chance.level <= _LIKELY:  # some errors, such as a stray `return`, show only now
                compile(tree, module.shown, "exec", dont_inherit=True)
            return tree
        except (SyntaxError, ValueError) as error:
            place, said = f"{module.shown}:{getattr(error, 'lineno', None) or 1}", getattr(error, "msg", str(error))
            self.problem(
                "syntax", place, chance, said=f"{type(error).__name__}: {said}", file=module.constants.get("__file__")
            )
        except (RecursionError, MemoryError):
            self.complete = False
        return None

    def read_source(self, module: _Module, source: bytes, chance: _Chance) -> None:
        tree = self._parse(module, source, chance)
        if tree is None:
            return
        module.text = source.decode("utf-8", "replace")
        self.texts.append(module.text)
        if chance.level < _GUARDED:
            self.habits.update({name: f"{module.shown}:{line}" for name, line in habits_in(module.text, self.habits)})
        if module.is_main:
            self.models.update({name: f"{module.shown}:{line}" for name, line in models_in(module.text)})
        self._statements(module, tree.body, chance)

    def read_file(self, file: str, package: Optional[str], chance: _Chance, shown: Optional[str] = None) -> None:
        """`shown` is given for the program itself, as the name that was typed."""
        key = file if shown is None else "__main__"
        if self.levels.get(key, _GUARDED + 1) <= chance.level or not (shown or file.endswith(".py")):
            return None
        try:
            if len(self.levels) >= MOST_MODULES or os.path.getsize(file) > _LARGEST_MODULE:
                self.complete = False
                if chance.level == _CERTAIN:
                    many = len(self.levels) >= MOST_MODULES
                    self.too_large = (
                        f"it imports over {MOST_MODULES:,} modules of its own" if many else f"{file} is over 8 MiB"
                    )
                return None
            source = source_of(file)
        except OSError as error:
            return self.problem("unreadable", relative(file), chance, said=error.strerror, file=file)
        self.levels[key] = chance.level
        return self.read_source(_Module(shown or relative(file), file, package, bool(shown)), source, chance)

    def _statements(
        self, module: _Module, body: Sequence[ast.stmt], chance: _Chance, in_function: bool = False
    ) -> None:
        for statement in body:
            place, here = f"{module.shown}:{statement.lineno}", chance
            if module.is_main and not in_function and statement.lineno <= self.reached_line:
                here = chance.at_most(_OPTIONAL)  # it has already run
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self._import_statement(module, statement, place, here)
            elif isinstance(statement, _FUNCTIONS):
                self._function(module, statement, place, chance)
            elif hasattr(statement, "body") or hasattr(statement, "cases"):
                self._compound(module, statement, chance, in_function)
            else:
                if not in_function and chance.level <= _OPTIONAL:
                    self.preparation.take(statement, module.constants, place, chance.level == _CERTAIN)
                self._attributes(module, statement, place, here)
                is_exit = (
                    isinstance(statement, ast.Expr) and dotted(getattr(statement.value, "func", statement)) in _STOPS
                )
                if is_exit or isinstance(statement, (ast.Raise, ast.Return)):
                    return

    def _function(self, module: _Module, function: Any, place: str, chance: _Chance) -> None:
        if WORTH_A_LOOK.search(module.text) and chance.level <= _OPTIONAL:
            edit: Any = next(filter(changes_the_search, ast.walk(function)), None)
            if edit:
                self.preparation.lost_at = self.preparation.lost_at or f"{module.shown}:{edit.lineno}"
        # The program's own functions are there to be called. A module's may serve other programs.
        level = _LIKELY if module.is_main and function.col_offset == 0 else _OPTIONAL
        self.later.append((module, function.body, chance.at_most(level, "it is in a function")))

    def _compound(self, module: _Module, statement: Any, chance: _Chance, in_function: bool) -> None:
        blocks = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
        blocks += [one.body for one in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))]
        inner = rest = chance.at_most(_OPTIONAL)
        if isinstance(statement, ast.ClassDef):
            inner = chance
        elif getattr(statement, "handlers", None) or isinstance(statement, ast.With):
            is_guard = not isinstance(statement, ast.With) or "suppress" in "".join(map(ast.dump, statement.items))
            inner = chance.at_most(_GUARDED if is_guard else _LIKELY, "it is in a `with` block")
            rest = chance.at_most(_GUARDED)
            self._note_edits(module, statement, in_function)
        elif isinstance(statement, ast.If):
            test = ast.dump(statement.test)
            if _NEVER_AT_RUN_TIME.search(test):
                inner = rest = chance.at_most(_GUARDED)
                self._note_edits(module, statement, in_function)
            elif "'__main__'" in test and "NotEq" not in test:
                if not module.is_main:
                    return
                inner = chance.at_most(_LIKELY, "it is under a condition")
            elif "NotIn" in test and "attr='path'" in test:  # if ROOT not in sys.path
                inner = chance
        for block in blocks:
            self._statements(module, block, inner if block is blocks[0] else rest, in_function)

    def _note_edits(self, module: _Module, statement: ast.stmt, in_function: bool) -> None:
        if not in_function and WORTH_A_LOOK.search(module.text) and any(map(changes_the_search, ast.walk(statement))):
            self.preparation.lost_at = self.preparation.lost_at or f"{module.shown}:{statement.lineno}"

    def _attributes(self, module: _Module, statement: ast.stmt, place: str, chance: _Chance) -> None:
        """Find uses of a library that will meet the user's file of the same name."""
        for node in ast.walk(statement) if module.hiders else ():
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Load)
                and dotted(node.value) in module.hiders
            ):
                self._need_name(module.hiders[dotted(node.value)], dotted(node.value), node.attr, place, chance)

    def _import_statement(self, module: _Module, statement: Any, place: str, chance: _Chance) -> None:
        if self.preparation.lost_at:
            chance = chance.at_most(_LIKELY, f"{self.preparation.lost_at} changes where Python looks")
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                spec = self.import_module(alias.name, [], place, chance)
                if spec and "." not in alias.name and self.hidden_by(spec):
                    module.hiders[alias.asname or alias.name] = spec
            return
        parts = (module.package or "").split(".")
        if statement.level and (not module.package or statement.level > len(parts)):
            if "__package__" not in module.text:
                self.problem("relative", place, chance, file=module.constants.get("__file__"), is_main=module.is_main)
            return
        base = parts[: len(parts) - statement.level + 1] if statement.level else []
        name = ".".join([*base, *filter(None, [statement.module])])
        if name not in ("__future__", "__main__"):
            self.import_module(name, [alias.name for alias in statement.names], place, chance)

    def hidden_by(self, spec: ModuleSpec) -> Optional[str]:
        """The installed module that one of the user's top-level ones hides."""
        others = [folder for folder in sys.path if folder != _root_of(spec)]
        other = find_top(spec.name, others)
        return file_of(other) if other and not is_own(other, []) else None

    def _note_import(self, name: str, names: List[str], place: str, chance: _Chance) -> None:
        if chance.level > _LIKELY:  # it is not tried, and tells only which packages the program may use
            name, names = name.partition(".")[0], []
        key, known = (name, *names), self.imports.get((name, *names))
        if not known or _CERTAINTIES.index(known["certainty"]) > chance.level:
            self.imports.pop(key, None)
            self.imports[key] = {
                "module": name,
                "names": names,
                "place": place,
                "certainty": _CERTAINTIES[chance.level],
            }
            self.imports[key].update(doubt=chance.doubt, prepared_at=self.preparation.prepared_at)
            self.imports[key].update(search_is_unknown=bool(self.preparation.lost_at))
            if chance.level <= _LIKELY:
                self.imports[key].update(before=list(self.preparation.before), after=list(self.preparation.after))

    def _is_passed_over(self, installed: ModuleSpec, wanted: List[str], place: str, chance: _Chance) -> bool:
        """Report it if the import means a folder of the user's, which without an __init__.py loses to this package."""
        folders = (os.path.join(folder, installed.name) for folder in self.preparation.before)
        own = next((one for one in folders if wanted and os.path.isfile(os.path.join(one, wanted[0] + ".py"))), None)
        if own is None or not file_of(installed) or wanted[0] in read(installed.origin or ""):
            return False
        if find_below(wanted[0], installed) or installed.name in loaded_at_start() or chance.level > _LIKELY:
            return False
        self.problem("passed_over", place, chance, installed.name, own=relative(own), hides=installed.origin, file=own)
        return True

    def import_module(self, name: str, names: List[str], place: str, chance: _Chance) -> Optional[ModuleSpec]:
        """Follow an import. Returns the module if it is the user's own."""
        parts = name.split(".")
        top = spec = self.found[parts[0]] = self.found.get(parts[0]) or find_top(parts[0], self.preparation.path)
        if not (spec and is_own(spec, self.preparation.before + self.preparation.after)) or is_mere_folder(spec):
            if spec and len(parts) == 1 and not names and is_mere_folder(spec) and is_own(spec, []):
                chance = chance.at_most(_LIKELY, "Python takes the folder of that name for it")
            if not (spec and self._is_passed_over(spec, parts[1:] or names, place, chance)):
                self._note_import(name, names, place, chance)
            return None
        if self.imports and _root_of(spec) != self.folder and self.hidden_by(spec):
            chance = chance.at_most(_OPTIONAL)  # the installed one may have been loaded before the path changed
        for depth, part in enumerate(parts):
            below = find_below(part, spec) if depth else spec
            if below is None:
                self._lacks(top, spec, "module", ".".join(parts[:depth]), part, place, chance)
                return None
            spec = below
            self._read_spec(spec, ".".join(parts[: depth + 1]), chance)
        for one in names:
            submodule = find_below(one, spec) if one != "*" else None
            if submodule:
                self._read_spec(submodule, f"{name}.{one}", chance)
            elif one != "*":
                self._need_name(spec, name, one, place, chance, top)
        return spec

    def _read_spec(self, spec: ModuleSpec, name: str, chance: _Chance) -> None:
        file = file_of(spec)
        if file:
            self.read_file(file, name if folders_of(spec) else name.rpartition(".")[0], chance)

    def _need_name(
        self, spec: ModuleSpec, module: str, name: str, place: str, chance: _Chance, top: Optional[ModuleSpec] = None
    ) -> None:
        if chance.level <= _LIKELY and not may_have(spec, name):
            assigned_elsewhere = re.compile(r"\.%s\s*=[^=]|setattr\(" % re.escape(name))
            if not any(map(assigned_elsewhere.search, self.texts)):
                self._lacks(top or spec, spec, "name", module, name, place, chance)

    def _lacks(
        self, top: Any, spec: ModuleSpec, kind: str, module: str, name: str, place: str, chance: _Chance
    ) -> None:
        if chance.level > _LIKELY:
            return
        if self.preparation.lost_at:
            return  # another module of that name may be the one that is found
        file = (folders_of(spec) or [spec.origin or ""])[0]
        details = {"module": module, "file": file, "hides": self.hidden_by(top), "nearest": similar_name(name, spec)}
        self.problem(kind, place, chance, name, own=relative((folders_of(top) or [top.origin])[0]), **details)

    def read_main_module(self, name: str, place: str) -> None:
        """`python -m`. The module itself is only read, even if it is installed."""
        parts, spec = name.split("."), find_top(name.partition(".")[0], self.preparation.path)
        is_users = bool(spec and is_own(spec, self.preparation.before))
        for part in parts[1:]:
            spec = spec and find_below(part, spec)
        if spec and folders_of(spec):
            parts, spec = [*parts, "__main__"], find_below("__main__", spec)
        file, package = spec and file_of(spec), ".".join(parts[:-1])
        self.complete = is_users
        if not spec:
            self.import_module(".".join(parts), [], place, _Chance(_CERTAIN))
        elif package:
            self.import_module(package, [], place, _Chance(_CERTAIN))
        if file and file.endswith(".py"):
            self.read_file(file, package, _Chance(_CERTAIN), relative(file))

    def read_main_file(self, name: str) -> None:
        file = os.path.join(name, "__main__.py") if os.path.isdir(name) else name
        if not os.path.exists(file):
            self.problem("missing", name, _Chance(_CERTAIN), file=os.path.abspath(file), nearest=nearest_path(file))
        elif os.path.isfile(file) and not file.endswith((".pyc", ".zip", ".pyz")):
            self.read_file(os.path.abspath(file), None, _Chance(_CERTAIN), file)
        else:  # reading a pipe would take the program away from the job
            self.complete = False

    def result(self) -> Dict[str, Any]:
        while self.later:
            module, body, chance = self.later.pop(0)
            self._statements(module, body, chance, in_function=True)
        preparation = self.preparation
        return {
            "imports": list(self.imports.values()),
            "problems": list(self.problems.values())[:20],
            "files": len(self.levels),
            "folder": self.folder,
            "variables": preparation.variables,
            "habits": self.habits,
            "models": self.models,
            "complete": self.complete and "runs_other_code" not in self.habits,
            "too_large": self.too_large,
        }


def _first_on_path(kind: str, name: str) -> List[str]:
    """What Python puts on sys.path for this program, and gpucheck has kept off that of its probes."""
    folders = []
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        real = os.path.realpath(name)
        folders.append(os.getcwd() if kind != "file" else real if os.path.isdir(real) else os.path.dirname(real))
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if "" in entries and len(entries) > 1 and not sys.flags.ignore_environment:
        folders.append(os.getcwd())
    return folders


def _read(
    kind: str, name: str, code: str, launchers: List[str], search_path: List[str], reached_line: int
) -> Dict[str, Any]:
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(20000)  # each module that imports another takes a few frames
    reader = _Reader(_first_on_path(kind, name) + [one for one in search_path if one not in sys.path], reached_line)
    for package in launchers:
        reader.import_module(package, [], "its launcher", _Chance(_CERTAIN))
    if kind == "module":
        reader.read_main_module(name, "-m")
    elif kind == "file":
        reader.read_main_file(name)
    else:
        reader.read_source(_Module(name, None, None, True), code.encode("utf-8", "replace"), _Chance(_CERTAIN))
    return reader.result()


def examine(
    kind: str,
    name: str,
    code: str = "",
    launchers: Sequence[str] = (),
    search_path: Sequence[str] = (),
    reached_line: int = 0,
) -> None:
    """`launchers` are the packages that start it. The last two are for a program that is already running."""
    step("code", lambda: _read(kind, name, code, list(launchers), list(search_path), reached_line))
