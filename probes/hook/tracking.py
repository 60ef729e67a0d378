"""Keeps each tensor's history up to date as ops run."""

import re
from typing import Any, List, Optional, Sequence, Tuple

import torch

from . import faults, numerics
from .faults import Place
from .history import Cut, History, Origin, Step, history_of, is_plain, remember

_REMEMBERED_NODES = 1 << 16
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


def _has_an_empty_row(tensor: Any) -> bool:
    whole = tensor._base if tensor.dim() == 0 and tensor._base is not None else tensor
    return whole.dim() in (1, 2) and not whole.any(-1).all()


class Tracker:
    def __init__(self) -> None:
        # The line that made each autograd node, by its sequence number.
        self.nodes: List[Tuple[int, Optional[Place]]] = [(-1, None)] * _REMEMBERED_NODES
        self.last_escape: Optional[Cut] = None  # of values into Python, since the last backward pass
        self.escaped_value: Any = None
        self.last_origin: Optional[Origin] = None
        self.has_saved_a_loss = False

    def step_of(self, op: Op, frame: Any) -> Tuple[Step, bool]:
        """The op with its line, and whether it is part of a backward pass. There the line is that of its forward op."""
        node = torch._C._current_autograd_node()
        if node is None or torch.is_grad_enabled():  # a checkpoint computes its forward ops again
            place, number = faults.current_place(frame), torch._C._autograd._get_sequence_nr() - 1
            if self.nodes[number % _REMEMBERED_NODES][0] != number:
                self.nodes[number % _REMEMBERED_NODES] = number, place
            if node is None:
                return Step(op.name, place), False
        number = node._sequence_nr()
        known, place = self.nodes[number % _REMEMBERED_NODES]
        return Step(node.name(), place if known == number else faults.current_place(frame)), True

    def note_detach(self, tensor: Any, frame: Any) -> None:
        if tensor.requires_grad and is_plain(tensor) and torch._C._current_autograd_node() is None:
            step = Step("detach", faults.current_place(frame))
            history = history_of(tensor) or History(step)
            history.cut = Cut("detach", step)
            history.is_weight = type(tensor) is torch.nn.Parameter
            remember(tensor, history)
            self.last_escape = Cut("python", step, is_certain=False)

    def _cut_of(self, output: Any, inputs: List[Any], step: Step) -> Optional[Cut]:
        """Why the output has no gradient, in case it has none. The first input that tells is believed."""
        cuts, has_gradient = [], False
        for tensor in inputs:
            if tensor.requires_grad:
                has_gradient = True
            else:
                history = history_of(tensor)
                if history and history.cut:
                    cuts.append(history.cut)
        if has_gradient and not (output.is_floating_point() or output.is_complex()):
            return Cut("not_float", step)
        if has_gradient and torch.is_grad_enabled():
            return None
        if has_gradient:
            return next((cut for cut in cuts if cut.how == "no_grad"), None) or Cut("no_grad", step)
        return max(cuts, key=lambda cut: cut.is_certain, default=None)

    def _check_values(self, op: Op, output: Any, inputs: List[Any], arguments: Any, step: Step, how: str) -> Any:
        if not (op.writes_values and numerics.has_values(output) and numerics.may_be_non_finite(output)):
            return None
        sources = inputs if op.reads_values and not op.is_arrival else []
        origin = numerics.origin_of(output, sources, arguments, step, "data" if op.is_arrival else how)
        if origin and origin.how != "constant":
            self.last_origin = origin
        if origin and op.is_loss and not output.dim() and not self.has_saved_a_loss:
            self.has_saved_a_loss = True
            faults.save({**numerics.fault_of(output, "loss", origin), "op": op.name})
        return origin

    def _note_new(self, op: Op, output: Any, inputs: List[Any], step: Step) -> History:
        history = History(step)
        if op.moves and inputs:
            earlier = history_of(inputs[0])
            joined = inputs[1:] if op.stem in ("cat", "stack") else []
            if earlier and all(getattr(history_of(one), "source", None) == earlier.source for one in joined):
                history.source, history.changes = earlier.source, earlier.changes
        return history

    def _note_write(self, op: Op, output: Any, history: History, origin: Optional[Origin], step: Step) -> None:
        history.note_change(step)
        is_weight = history.is_weight or (output.requires_grad and output.is_leaf)
        if origin and is_weight and op.updates and not history.origin and origin.how != "constant":
            # A weight may hold infinities on purpose, from before it was first seen.
            if origin.step is not step or numerics.has_nan(output):
                faults.stop({**numerics.fault_of(output, "weights", origin), "op": op.name})

    def note_op(self, op: Op, arguments: Sequence[Any], options: Any, result: Any, frame: Any) -> None:
        inputs = tensors_in(arguments)
        step, is_backward = self.step_of(op, frame)
        if op.stem in ("_local_scalar_dense", "item") and inputs[0].requires_grad:
            self.last_escape, self.escaped_value = Cut("python", Step("item", step.place), is_certain=False), result
        given = [arguments[at] if at < len(arguments) else options.get(op.parameters[at].name) for at in op.written]
        written = tensors_in(given) if given else given
        results = (
            [result] if isinstance(result, torch.Tensor) else tensors_in(result if type(result) is tuple else [result])
        )
        for position, output in enumerate(written + [one for one in results if all(one is not w for w in written)]):
            if not is_plain(output):
                continue
            # The ops on lists of tensors pair their members.
            own = (
                tensors_in([one[position : position + 1] for one in arguments if type(one) is list])
                if op.name.startswith("_foreach")
                else inputs
            )
            self._note_output(
                op, output, [one for one in own if is_plain(one)], arguments, step, is_backward, position < len(written)
            )

    def _note_output(
        self, op: Op, output: Any, inputs: List[Any], arguments: Any, step: Step, is_backward: bool, in_place: bool
    ) -> None:
        known = history_of(output)
        if known and not in_place:  # it is its input, as from a `to` that had nothing to do
            return
        origin = self._check_values(op, output, inputs, arguments, step, "backward" if is_backward else "forward")
        history = known or self._note_new(op, output, inputs, step)
        if in_place and not op.is_arrival:
            self._note_write(op, output, history, origin, step)
        is_whole = (
            not (known and known.origin) or output.numel() * output.element_size() >= output.untyped_storage().nbytes()
        )
        if origin or is_whole:
            history.origin = origin
        if not is_backward and op.reads_values:
            cut = self.last_escape if op.is_arrival else self._cut_of(output, inputs, step)
            history.cut = cut or history.cut
        if not is_backward and (op.may_empty or op.keeps_empty) and output.dtype in numerics.FLOATS:
            earlier = history_of(inputs[0]) if inputs and op.reads_values else None
            emptied = earlier.emptied if earlier else None
            if not op.may_empty:
                history.emptied = emptied
            elif not output.is_meta and _has_an_empty_row(output):
                history.emptied = emptied or step
            elif output._base is None:
                history.emptied = None
        if not known:
            remember(output, history)
