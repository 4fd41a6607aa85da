"""The ways of representing a value. Nothing outside this package asks which one is in use.

A head gives each action some outputs, its atoms. To add one, subclass Head and list it in rainbowx_core.heads.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rainbowx_core.heads import HEADS
from rainbowx_core.imports import import_object
from rainbowx_core.settings import Settings


class Returns(NamedTuple):
    """What the rewards so far say of the returns."""

    low: float
    high: float
    typical: float  # the size of an ordinary one
    reward: float  # the size of an ordinary reward
    were_zero: bool  # the network has been trained, and on rewards of 0 alone

    @property
    def extreme(self) -> float:
        return max(-self.low, self.high)


class Head(nn.Module, ABC):
    """A subclass is built from the settings and the number of the torso's features.

    On a GPU, all but `refit` and `clipping` run in a captured graph, and so must not read a value on the host.
    Buffers are changed in place, never replaced.
    """

    fitted: Tensor  # the range of returns that the scale was fitted to; zeros before the first fit
    reward_unit: Tensor  # what Munchausen's constants, which are for rewards of ±1, are multiplied by

    def __init__(self, settings: Settings, atoms: int, adapts: bool) -> None:
        super().__init__()
        self.atoms = atoms
        self.atoms_per_pass = atoms  # that the last dense layer gives for each action
        self.adapts = adapts  # its scale follows the rewards
        self.register_buffer("fitted", torch.zeros(2))
        self.register_buffer("reward_unit", torch.ones(()), persistent=settings.agent.munchausen)

    @abstractmethod
    def q_values(self, outputs: Tensor) -> Tensor:
        """[..., atoms] outputs to [...] expected returns, in the rewards' own units."""

    @abstractmethod
    def loss_and_priority(
        self, taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, levels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Both per transition, from the [batch, atoms] outputs for the action taken and for the bootstrap action."""

    @abstractmethod
    def refit(self, returns: Returns, first: bool) -> Tensor:
        """Take a scale that holds `returns`. Gives the matrix from one pass's outputs to those that keep Q."""

    def clipping(self, bootstrap: Tensor, reward: Tensor, discount: Tensor) -> tuple[float, float] | None:
        """For a head with bounds: the share of the targets that lies outside them, and the mean amount cut off."""
        return None

    def mix(self, outputs: Tensor, policy: Tensor) -> Tensor:
        """[batch, actions, atoms] averaged under a [batch, actions] policy, to [batch, atoms]."""
        return (outputs * policy[..., None]).sum(1)

    def join(self, outputs: Tensor) -> Tensor:
        """[batch, branches, atoms] for one value of each branch, to [batch, atoms] for that whole action."""
        return outputs.mean(1) if outputs.shape[1] > 1 else outputs.squeeze(1)

    def draw_levels(self, batch: int) -> Tensor | None:
        """What a training pass is conditioned on, if anything. It is handed to `embed` and to the loss."""
        return None

    def embed(self, features: Tensor, levels: Tensor | None) -> Tensor:
        """What the dense layers are given: one row for each pass."""
        return features

    def baseline(self) -> Tensor | float:
        """Added to every action's outputs."""
        return 0

    def join_passes(self, outputs: Tensor) -> Tensor:
        """[passes, actions, atoms_per_pass] to [batch, actions, atoms]."""
        return outputs


def make_head(settings: Settings, features: int) -> Head:
    return import_object(HEADS[settings.agent.head].implementation)(settings, features)
