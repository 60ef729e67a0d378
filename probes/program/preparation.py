"""Follows what the user's code does to sys.path and to its variables before it imports."""

import ast
import os
import re
import sys
from typing import Any, Dict, List, Optional

from .constants import constant, dotted, index_of

_CHANGES_THE_SEARCH = re.compile(
    r"(_?sys\.)?(path|meta_path|path_hooks)\.(append|insert|extend|remove|pop|clear)|_?sys\.modules\.(update|setdefault)"
    r"|.*\b(addsitedir|setup_root|set_root|SimulationApp|AppLauncher|load_inline|extend_path|chdir|exec[lv]\w*|startJVM)"
    r"|(pyximport|findspark|clr|hub|torch\.hub|cpp_extension|.*\.cpp_extension|pip|django)\.\w+|exec|.*install\w*"
    r"|.*(add|init|set|setup)_?\w*_paths?"
)
_SEARCH_STATE = re.compile(r"_?sys\.(path|modules|meta_path)|__path__")
_MAY_PREPARE = re.compile(r".*\b(load_dotenv|putenv|CDLL|LoadLibrary|setdlopenflags|environ\.update|setattr|patch\w*)")
_RUNS_A_COMMAND = re.compile(r".*\b(system|run|call|check_call|check_output|Popen)")
_NEVER_DECIDES_AN_IMPORT = re.compile(r"CUDA_|NCCL_|WANDB_|MASTER_|TOKENIZERS_|TF_CPP_|.*_NUM_THREADS$|.*RANK$|WORLD_")
WORTH_A_LOOK = re.compile(
    r"sys\.(path|modules|meta_path)|__path__|environ|\bpath\.(app|ins)|install|exec|chdir|system\(|subprocess"
)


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
        _SEARCH_STATE.fullmatch(dotted(one.value if isinstance(one, ast.Subscript) else one))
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

    @property
    def path(self) -> List[str]:
        return [*self.before, *sys.path, *self.after]

    def _edit_path(self, call: ast.Call, names: Dict[str, Any]) -> bool:
        values = [constant(one, {**names, "sys.path": self.path}) for one in call.args]
        if not values or None in values or not isinstance(values[-1], str):
            return False
        action, folder = dotted(call.func), os.path.abspath(values[-1])
        if action == "sys.path.append":
            self.after.append(folder)
        elif action == "sys.path.insert" and isinstance(values[0], int) and 0 <= values[0] <= len(self.before):
            self.before.insert(values[0], folder)
        else:
            return False
        return True

    def _set_variable(self, name: ast.AST, value: ast.AST, names: Dict[str, Any], place: str, is_sure: bool) -> None:
        key, text = constant(name, names), constant(value, names)
        if isinstance(key, str) and _NEVER_DECIDES_AN_IMPORT.match(key):
            return
        if is_sure and isinstance(key, str) and isinstance(text, str):
            self.variables[key] = text
        else:
            self.prepared_at = self.prepared_at or place

    def take(self, statement: ast.AST, names: Dict[str, Any], place: str, is_sure: bool) -> None:
        """Take a statement that has none within it. `names` are its module's constants; `is_sure` says that it runs."""
        value = getattr(statement, "value", None)
        if isinstance(statement, ast.Expr) and isinstance(value, ast.Call):
            if is_sure and self._edit_path(value, names):
                return
            if dotted(value.func).endswith("environ.setdefault") and len(value.args) == 2:
                if constant(value.args[0], names) not in os.environ:
                    self._set_variable(value.args[0], value.args[1], names, place, is_sure)
            elif _MAY_PREPARE.fullmatch(dotted(value.func)):
                self.prepared_at = self.prepared_at or place
        if any(map(changes_the_search, ast.walk(statement))):
            self.lost_at = self.lost_at or place
        for target in _targets(statement) if value else ():
            if isinstance(target, ast.Subscript) and dotted(target.value).endswith("environ") and value:
                self._set_variable(index_of(target), value, names, place, is_sure)
            elif isinstance(target, ast.Attribute):  # as in `np.float = float`
                self.prepared_at = self.prepared_at or place
            elif isinstance(target, ast.Name) and value:
                known = constant(value, names) if is_sure and not isinstance(statement, ast.AugAssign) else None
                names.pop(target.id, None)
                names.update({} if known is None else {target.id: known})
