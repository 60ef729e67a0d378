"""Checks the loss that a backward pass starts from."""

from typing import Any, Optional

import torch

from . import numerics
from .faults import Fault, wrapped
from .history import described, history_of, is_plain
from .ops import tensors_in
from .tracking import Tracker

_SKIPPED_STEPS = 30  # in a row, after which loss scaling is taken not to recover


class LossChecks:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.is_scaled = False
        self.bad_steps = 0

    def _without_gradient(self, loss: Any) -> Optional[Fault]:
        if loss.grad_fn is not None:
            return None
        history = history_of(loss)
        cut = (history and history.cut) or self.tracker.last_escape
        # A loss that was given requires_grad afterwards raises nothing, and trains nothing.
        is_copied = loss.numel() == 1 and self.tracker.escaped_value and loss.item() == self.tracker.escaped_value
        if loss.requires_grad and not (cut and type(loss) is torch.Tensor and (cut.is_certain or is_copied)):
            return None
        fault = {"kind": "no_gradient", "tensors": [described(loss, "loss")], "torch_raises": not loss.requires_grad}
        if cut:
            return {**fault, "problem": cut.how, "began": cut.step.facts()}
        return {**fault, "problem": "constant", "began": history.source.facts() if history else None}

    def _not_finite(self, loss: Any) -> Optional[Fault]:
        if not is_plain(loss) or loss.is_meta or loss.numel() != 1 or bool(torch.isfinite(loss).all()):
            self.bad_steps = 0
            return None
        self.bad_steps += 1
        if self.is_scaled and self.bad_steps < _SKIPPED_STEPS:
            return None
        history = history_of(loss)
        return numerics.fault_of(loss, "loss", history.origin if history else None)

    def _check(self, roots: Any, op: str, is_weighted: bool = False) -> Optional[Fault]:
        losses = tensors_in([roots])
        # With gradients given, the roots are a stage's activations, and may rightly be leaves.
        losses = [one for one in losses if not (is_weighted and one.requires_grad)]
        fault = next(filter(None, (self._without_gradient(one) or self._not_finite(one) for one in losses)), None)
        self.tracker.last_escape = self.tracker.escaped_value = None
        return fault and {**fault, "op": op}

    def before_backward(self, tensors: Any, grad_tensors: Any = None, *more: Any, **options: Any) -> Optional[Fault]:
        return self._check(tensors, "backward", is_weighted=grad_tensors is not None)

    def before_distributed_backward(self, contextId: int, roots: Any, *more: Any, **options: Any) -> Optional[Fault]:
        return self._check(roots, "dist_autograd.backward")

    def before_scaling(self, scaler: Any, *more: Any, **options: Any) -> None:
        self.is_scaled = scaler.is_enabled()


def check_losses(tracker: Tracker) -> None:
    checks = LossChecks(tracker)
    torch.autograd.backward = wrapped(torch.autograd.backward, checks.before_backward)
    scaler = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
    scaler.scale = wrapped(scaler.scale, checks.before_scaling)
    if torch.distributed.is_available():
        import torch.distributed.autograd as distributed

        if hasattr(distributed, "backward"):
            distributed.backward = wrapped(distributed.backward, checks.before_distributed_backward)
