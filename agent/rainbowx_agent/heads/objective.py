"""What a loss is given and gives back, for the head's own and for the user's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rainbowx_agent.heads import Head
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.imports import import_object
from rainbowx_core.settings import AgentSettings
from rainbowx_core.spec import Spec
from rainbowx_core.user_metrics import MOST_NAMES


@dataclass(frozen=True)
class LossBatch:
    """Some n-step transitions, with what the networks make of them. Gradients flow through `taken` and `outputs`."""

    head: Head
    taken: Tensor  # [batch, atoms], for the action taken
    bootstrap: Tensor  # [batch, atoms], for the action that is bootstrapped from
    reward: Tensor  # [batch], the discounted sum over the window
    discount: Tensor  # [batch], gamma^k, and 0 past a terminal state
    action: Tensor  # [batch], counted from 0; [batch, dimensions] unless the space is Discrete
    outputs: Tensor  # [batch, actions, atoms]
    legal: Tensor | None = None  # [batch, actions], with masks
    levels: Tensor | None = None  # [batch, atoms], those that IQN drew

    @property
    def q_taken(self) -> Tensor:
        return self.head.q_values(self.taken)

    @property
    def q_target(self) -> Tensor:
        return self.reward + self.discount * self.head.q_values(self.bootstrap)

    def usual_loss(self) -> tuple[Tensor, Tensor]:
        """The head's own loss and priority."""
        return self.head.loss_and_priority(self.taken, self.bootstrap, self.reward, self.discount, self.levels)


def as_given(actions: Tensor, spec: Spec) -> Tensor:
    """[batch, branches] actions, as a loss is given them."""
    return actions if spec.dimensions else actions[:, 0]


class Scored(NamedTuple):
    losses: Tensor  # [batch], before the importance weights
    priorities: Tensor  # [batch], before the exponent alpha
    metrics: Mapping[str, Tensor] = {}  # of any shape


def make_objective(agent: AgentSettings) -> Callable[[LossBatch], Scored]:
    if not agent.loss:
        return lambda batch: Scored(*batch.usual_loss())
    loss = import_object(agent.loss)
    if isinstance(loss, type) or not callable(loss):
        raise RainbowxError(f"agent.loss, '{agent.loss}', must be a function that takes a batch.")
    if isinstance(loss, nn.Module) and any(tensor.requires_grad for tensor in loss.parameters()):
        raise RainbowxError(f"agent.loss, '{agent.loss}', has parameters, which would be neither trained nor saved.")
    return partial(_call_users, f"The loss '{agent.loss}'", loss)


def _call_users(name: str, loss: Callable[[LossBatch], Any], batch: LossBatch) -> Scored:
    """It checks shapes and never values, which a captured graph cannot read."""
    with blame(name):
        result = loss(batch)
    if not (isinstance(result, tuple) and len(result) in (2, 3)):
        raise RainbowxError(f"{name} must return (losses, priorities) or (losses, priorities, metrics).")
    losses, priorities, metrics = Scored(*result)
    for part, tensor in (("losses", losses), ("priorities", priorities)):
        if not isinstance(tensor, Tensor) or tensor.shape != batch.reward.shape:
            found = f"shape {tuple(tensor.shape)}" if isinstance(tensor, Tensor) else type(tensor).__name__
            raise RainbowxError(f"{name} must give {part} as a tensor with one for each transition, not {found}.")
    if batch.taken.requires_grad and not losses.requires_grad:
        raise RainbowxError(f"{name} gives losses with no gradient. Compute them from batch.taken or batch.outputs.")
    if not isinstance(metrics, Mapping) or len(metrics) > MOST_NAMES:
        raise RainbowxError(f"{name} must give its metrics as a dictionary of at most {MOST_NAMES}.")
    for key, value in metrics.items():
        if not (isinstance(key, str) and isinstance(value, Tensor)):
            raise RainbowxError(f"{name} must give its metrics as tensors by name, which {key!r} is not.")
    return Scored(losses, priorities.detach().float(), {key: value.detach().float() for key, value in metrics.items()})


def require_sound_priorities(priorities: Tensor, agent: AgentSettings) -> None:
    """The replay service would drop them, and the run would go on without."""
    if agent.loss and not (sound := torch.isfinite(priorities) & (priorities >= 0)).all():
        raise RainbowxError(
            f"The loss '{agent.loss}' gave a priority of {priorities[~sound][0]:g}. Each must be finite, and 0 or more."
        )
