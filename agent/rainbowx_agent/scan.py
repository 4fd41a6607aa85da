"""A linear recurrence, computed in parallel over time."""

from typing import Any

import torch
from torch import Tensor


def scan(keep: Tensor, added: Tensor, first: Tensor) -> Tensor:
    """All of state[t] = keep[t] × state[t - 1] + added[t]. Time is the first axis, and `first` is state[-1]."""
    return torch.addcmul(added, keep, first) if len(keep) == 1 else _Scan.apply(keep, added, first)


def _sweep(keep: Tensor, states: Tensor) -> Tensor:
    """In place, from a state of 0. Spans are joined in pairs and then filled in, so the work is linear in time.

    Joining is exact where `keep` is 0, so nothing crosses such a step.
    """
    steps, span = len(states), 1
    while 2 * span <= steps:
        later, earlier = slice(2 * span - 1, steps, 2 * span), slice(span - 1, steps - span, 2 * span)
        states[later].addcmul_(keep[later], states[earlier])
        keep[later].mul_(keep[earlier])
        span *= 2
    while (span := span // 2) >= 1:
        if 3 * span <= steps:
            later, earlier = slice(3 * span - 1, steps, 2 * span), slice(2 * span - 1, steps - span, 2 * span)
            states[later].addcmul_(keep[later], states[earlier])
    return states


class _Scan(torch.autograd.Function):
    """The gradient is the same recurrence, backwards. `first` is a stored state, and gets none."""

    @staticmethod
    def forward(context: Any, keep: Tensor, added: Tensor, first: Tensor) -> Tensor:
        states = added.clone()
        states[0].addcmul_(keep[0], first)
        context.save_for_backward(keep, _sweep(keep.clone(), states), first)
        return states

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        keep, states, first = context.saved_tensors
        total = _sweep(keep.roll(-1, 0).flip(0), gradient.flip(0)).flip(0)
        return total * torch.cat([first[None], states[:-1]]), total, None
