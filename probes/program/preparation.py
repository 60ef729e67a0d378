"""Follows what the user's code does to sys.path and to its variables before it imports."""

import ast
import os
import re
import sys
from typing import Any, Dict, List, Optional

from .constants import PathObject, constant, dotted, index_of

_EDITS = r"\.(append|insert|extend|remove|pop|clear|update|setdefault)"
_SEARCH_STATE = r"(.*\b_?sys[._](path|modules|meta_path|path_hooks)|__path__)"
_CHANGES_THE_SEARCH = re.compile(
    _SEARCH_STATE + _EDITS + r"|.*\b(addsitedir|setup_root|set_root|SimulationApp|AppLauncher|load_inline|startJVM)"
    r"|(pyximport|findspark|clr|hub|torch\.hub|cpp_extension|.*\.cpp_extension|pip|django)\.\w+|exec|os\.exec[lv]\w*"
)
_MAY_PREPARE = re.compile(r".*\b(load_dotenv|putenv|CDLL|LoadLibrary|setdlopenflags|environ\.update|setattr|patch\w*)")
_RUNS_A_COMMAND = re.compile(r".*\b(system|run|call|check_call|check_output|Popen)")
_NEVER_DECIDES_AN_IMPORT = re.compile(r"CUDA_|NCCL_|WANDB_|MASTER_|TOKENIZERS_|TF_CPP_|.*_NUM_THREADS$|.*RANK$|WORLD_")
_MERE_SETTING = re.compile(
    r"(torch\.backends|cudnn|args|opts?|cfg|config|logger|ImageFile|pd\.options)\.|.*\.(MAX_|__)"
)
# Only a module with one of these can change the search from within a function.
MAY_CHANGE_THE_SEARCH = re.compile(r"sys\.(path|modules|meta_path)|__path__|install|addsitedir|Launcher|SimulationApp")
TAKES_THE_PATH = re.compile(r"from sys import [^\n]*\b(path|modules)\b")


def _targets(statement: ast.AST) -> List[ast.AST]:
    return list(getattr(statement, "targets", None) or filter(None, [getattr(statement, "target", None)]))


def _builds_packages(call: ast.Call) -> bool:
    return bool(_RUNS_A_COMMAND.fullmatch(dotted(call.func)) and re.search(r"install|clone|build|make", ast.dump(call)))


def changes_the_search(node: ast.AST) -> bool:
    """Whether this one node may change what later imports find."""
    if isinstance(node, ast.Call):
        return bool(_CHANGES_THE_SEARCH.fullmatch(dotted(node.func))) or _builds_packages(node)
    if not isinstance(node, (ast.Assign, ast.AugAssign, ast.Delete)):
        return False
    return any(
        re.fullmatch(_SEARCH_STATE, dotted(one.value if isinstance(one, ast.Subscript) else one))
        # A module that replaces itself hides nothing but its own names.
        and not (isinstance(one, ast.Subscript) and dotted(index_of(one)) == "__name__")
        for one in _targets(node)
    )


class Preparation:
    def __init__(self, first: List[str]) -> None:
        self.before = first
        self.after: List[str] = []
        self.variables: Dict[str, str] = {}
        self.lost_at: Optional[str] = None  # the first line that changes the search in a way that is not followed
        self.prepared_at: Optional[str] = None  # the first that may let a package load which otherwise would not
        self._moved_at: Optional[str] = None  # the first that changes the working directory
        self._has_relative_entry = False

    @property
    def path(self) -> List[str]:
        return [*self.before, *sys.path, *self.after]

    def lose_track(self, place: str) -> None:
        self.lost_at = self.lost_at or place

    def _edit_path(self, call: ast.Call, names: Dict[str, Any]) -> bool:
        """Follow a call that adds to sys.path. False if it is none, or cannot be followed."""
        action, values = dotted(call.func), [constant(one, names) for one in call.args]
        if action not in ("sys.path.append", "sys.path.insert") or not (values and isinstance(values[-1], str)):
            return False
        if isinstance(values[-1], PathObject):  # Python passes over an entry that is no string
            return True
        self._has_relative_entry |= not os.path.isabs(values[-1]) or "cwd" in ast.dump(call)
        if action == "sys.path.append":
            self.after.append(os.path.realpath(values[-1]))
        elif isinstance(values[0], int) and 0 <= values[0] <= len(self.before):
            self.before.insert(values[0], os.path.realpath(values[-1]))
        else:
            return False
        return True

    def _set_variable(self, name: ast.AST, value: ast.AST, names: Dict[str, Any], place: str, is_sure: bool) -> None:
        key, text = constant(name, names), constant(value, names)
        if isinstance(key, str) and _NEVER_DECIDES_AN_IMPORT.match(key):
            return
        if is_sure and isinstance(key, str) and isinstance(text, str) and key not in self.variables:
            self.variables[key] = text
        else:
            self.prepared_at = self.prepared_at or place

    def _call(self, call: ast.Call, names: Dict[str, Any], place: str, is_sure: bool) -> None:
        name = dotted(call.func)
        if name.endswith("chdir"):
            self._moved_at = self._moved_at or place
        elif name.endswith("environ.setdefault") and len(call.args) == 2:
            if constant(call.args[0], names) not in os.environ:
                self._set_variable(call.args[0], call.args[1], names, place, is_sure)
        elif _MAY_PREPARE.fullmatch(name):
            self.prepared_at = self.prepared_at or place

    def _assignment(self, statement: Any, names: Dict[str, Any], place: str, is_sure: bool) -> None:
        known = constant(statement.value, names) if is_sure and not isinstance(statement, ast.AugAssign) else None
        for target in _targets(statement):
            if isinstance(target, ast.Subscript) and dotted(target.value).endswith("environ"):
                self._set_variable(index_of(target), statement.value, names, place, is_sure)
            elif isinstance(target, ast.Attribute) and not _MERE_SETTING.match(dotted(target)):  # `np.float = float`
                self.prepared_at = self.prepared_at or place
            for node in ast.walk(target):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    names.pop(node.id, None)
            if isinstance(target, ast.Name) and known is not None:
                names[target.id] = known

    def take(self, statement: ast.AST, names: Dict[str, Any], place: str, is_sure: bool) -> None:
        """Take a statement that has none within it. `names` are its module's constants; `is_sure` says that it runs."""
        value = getattr(statement, "value", None)
        call = value if isinstance(statement, ast.Expr) and isinstance(value, ast.Call) else None
        is_followed = call and is_sure and self._edit_path(call, names)
        if not is_followed and any(map(changes_the_search, ast.walk(statement))):
            self.lose_track(place)
        if call:
            self._call(call, names, place, is_sure)
        elif value:
            self._assignment(statement, names, place, is_sure)
        if self._moved_at and self._has_relative_entry:
            self.lose_track(self._moved_at)
