"""Sorts torch's ops by what they do to values."""

import re
from typing import Any, List, Sequence

import torch

from .history import is_plain

_UNWRITTEN = re.compile(r"(new_)?empty\w*|resize\w*|record_stream|_resize\w*")
_TAKES_ONLY_A_SHAPE = re.compile(r"\w+_like|new_\w+")
_ARRIVALS = {"lift_fresh", "lift_fresh_copy", "set"}
_MOVES = {"_to_copy", "to", "clone", "contiguous", "_unsafe_view", "_pin_memory", "cat", "stack", "constant_pad_nd"}
_MOVES |= {"index", "index_select", "masked_select", "repeat", "flip", "roll", "reshape", "flatten"}
_MAY_EMPTY = re.compile(
    r"mul|masked_\w+|where|index_(put|fill|copy)|_index_put_impl|scatter\w*|fill|zero|copy|relu|clamp\w*|threshold"
    r"|(new_)?zeros(_like)?|exp|lift_fresh|nan_to_num|tri[lu]|_to_copy"
)
_KEEPS_EMPTY = re.compile(r"div|pow|sqrt|abs|sum|add")
_UPDATES = re.compile(r"(_foreach_)?(add|sub|addcdiv|addcmul|lerp|mul|div)|_fused_\w+")
_LOSSES = re.compile(r"\w+_loss(2d)?(_forward)?|binary_cross_entropy\w*")


class Op:
    """What is known of an op from its name and schema."""

    def __init__(self, function: Any) -> None:
        schema = function._schema
        space, _, self.name = schema.name.partition("::")
        self.stem = stem = self.name.rstrip("_")
        self.parameters = schema.arguments
        aliases = [getattr(one, "alias_info", None) for one in schema.arguments]
        self.written = [at for at, alias in enumerate(aliases) if alias and alias.is_write]
        self.is_arrival = stem in _ARRIVALS
        in_place_view = hasattr(torch, "Tag") and torch.Tag.inplace_view in function.tags
        is_view = (any(aliases) and not self.written) or in_place_view
        # Under inference_mode these arrive whole, and may copy.
        self.is_view = is_view and stem not in (*_ARRIVALS, "to", "reshape", "contiguous", "flatten")
        self.is_item, self.pairs_lists = stem in ("_local_scalar_dense", "item"), stem.startswith("_foreach")
        self.is_aten = space == "aten"
        self.is_passed_over = self.is_view or "c10d" in space or space in ("profiler", "prim", "fsdp")
        self.writes_values = not _UNWRITTEN.fullmatch(stem)
        self.reads_values = self.writes_values and not _TAKES_ONLY_A_SHAPE.fullmatch(stem)
        self.moves, self.may_empty = stem in _MOVES, bool(_MAY_EMPTY.fullmatch(stem))
        self.keeps_empty = self.moves or bool(_KEEPS_EMPTY.fullmatch(stem))
        self.updates, self.is_loss = bool(_UPDATES.fullmatch(stem)), bool(_LOSSES.fullmatch(stem))


def tensors_in(values: Sequence[Any]) -> List[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif type(value) in (list, tuple) and value and type(value[0]) is not int:
            found += [one for one in value if isinstance(one, torch.Tensor)]
    return found


def plain_tensors_in(values: Sequence[Any]) -> List[Any]:
    return list(filter(is_plain, tensors_in(values)))
