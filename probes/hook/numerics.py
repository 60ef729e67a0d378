"""Finds where a NaN or an infinity was first made. Masks and loss scaling make many that do no harm."""

import cmath
import math
from typing import Any, List, Optional, Sequence, Tuple

import torch

from .faults import Fault, first_of, tensor_facts
from .history import Origin, Step, described, history_of

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_INEXACT = (*FLOATS, torch.complex64, torch.complex128)
_NONE, _INFINITY, _NAN = range(3)


def may_be_non_finite(tensor: Any) -> bool:
    """The quick test. The sum of large finite values can overflow too."""
    total = tensor.sum(dtype=torch.float32) if tensor.dtype is torch.float16 else tensor.sum()
    return not cmath.isfinite(total.item())


def has_values(tensor: Any) -> bool:
    """Not so on the meta device, in forward-mode autograd's zeros, nor where FSDP has freed a shard."""
    is_abstract = tensor.is_meta or tensor._is_zerotensor()
    return tensor.dtype in _INEXACT and not is_abstract and tensor.untyped_storage().nbytes() > 0


def worst_in(tensor: Any) -> int:
    if not (has_values(tensor) and may_be_non_finite(tensor)):
        return _NONE
    return _NAN if tensor.isnan().any() else _INFINITY if tensor.isinf().any() else _NONE


def has_nan(tensor: Any) -> bool:
    return worst_in(tensor) == _NAN


def _details(tensor: Any, inputs: Sequence[Any] = ()) -> Any:
    is_bad = tensor.isnan() if has_nan(tensor) else tensor.isinf()
    found = {"tensor": tensor_facts(tensor, "result"), **first_of(tensor, is_bad)}
    alike = [one for one in inputs if one is not tensor and one.shape == tensor.shape and has_values(one)]
    return {**found, "inputs": [f"{one[tuple(found['position'])].item():.6g}" for one in alike[:3]]}


def _arrived_with(tensor: Any, step: Step) -> Origin:
    history = history_of(tensor)
    if history and history.origin:
        return history.origin
    # NumPy, an extension's kernel or another rank has written it.
    return Origin("unseen", history.last_writer if history else step, _details(tensor))


def origin_of(output: Any, inputs: Sequence[Any], arguments: Sequence[Any], step: Step, how: str) -> Optional[Origin]:
    """Where the op's result got its NaN or infinity. `how` describes the op itself, in case it did so."""
    worst = worst_in(output)
    if worst == _NONE:
        return None
    earlier: List[Tuple[bool, int, Origin]] = []
    for tensor in inputs:
        history = history_of(tensor)
        if tensor is output:  # overwritten, so only its history tells
            origin, level = history and history.origin, _INFINITY
            level = _NAN if origin and origin.details.get("value") == "nan" else level
        else:
            level = worst_in(tensor)
            origin = _arrived_with(tensor, step) if level else None
        if origin:
            earlier.append((origin.how != "constant" or level == _NAN, level, origin))
    is_accident, _, origin = max(earlier, key=lambda one: one[:2], default=(False, _NONE, None))
    if origin and (is_accident or worst == _INFINITY):
        return origin
    given = [one for one in arguments if isinstance(one, float) and not math.isfinite(one)]
    if given or (how == "data" and not output.dim()):
        return Origin(
            "constant",
            step,
            _details(output) if worst == _NAN else {"value": str(given[0] if given else output.item())},
        )
    details = _details(output, inputs)
    return Origin(how, step, {**details, "masked": origin.step.facts()} if origin else details)


def fault_of(tensor: Any, reached: str, origin: Optional[Origin]) -> Fault:
    fault: Fault = {"kind": "not_finite", "reached": reached, "tensors": [described(tensor, reached)]}
    fault.update(first_of(tensor, ~torch.isfinite(tensor)))
    if origin:
        fault.update(began=origin.step.facts(), origin={"how": origin.how, **origin.details})
    return fault
