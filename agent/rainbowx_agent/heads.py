"""The ways of representing a value. Nothing outside this file asks which one is in use.

A head gives each action some outputs, its atoms. To add one, subclass Head and list it in rainbowx_core.heads.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from rainbowx_agent import losses
from rainbowx_core.heads import HEADS
from rainbowx_core.imports import import_object
from rainbowx_core.settings import Settings

COSINES = 64  # in IQN's embedding of a quantile's level
# Both are shares of the typical return.
KNEE = 0.25  # where a categorical head's atoms turn from evenly to geometrically spaced
UNIT = 0.1  # what an output of 1 stands for, in the other heads


class Head(nn.Module, ABC):
    """A subclass is built from the settings and the number of the torso's features.

    On a GPU, all but `refit` run in a captured graph: they must not read a value on the host or replace a buffer.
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
    def refit(self, low: float, high: float, typical: float, keep_outputs: bool) -> Tensor:
        """Take a scale for returns from `low` to `high`. Gives the matrix from one pass's old outputs to its new."""

    def mix(self, outputs: Tensor, policy: Tensor) -> Tensor:
        """[batch, actions, atoms] averaged under a [batch, actions] policy, to [batch, atoms]."""
        return (outputs * policy[..., None]).sum(1)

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


class Categorical(Head):
    """Logits over a support of returns (Bellemare et al. 2017)."""

    support: Tensor
    prior: Tensor  # added to the logits

    def __init__(self, settings: Settings, features: int) -> None:
        agent = settings.agent
        super().__init__(settings, agent.atoms, adapts=agent.support == "auto")
        low, high = (-1.0, 1.0) if agent.support == "auto" else agent.support
        self.register_buffer("support", torch.linspace(low, high, self.atoms))
        self.register_buffer("prior", torch.zeros(self.atoms))

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.support

    def loss_and_priority(
        self, taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, levels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return losses.categorical_loss(taken, bootstrap, reward, discount, self.support)

    def refit(self, low: float, high: float, typical: float, keep_outputs: bool) -> Tensor:
        """Atoms are evenly spaced up to about the knee and geometrically beyond, where they start less likely."""
        old, knee = self.support.cpu(), KNEE * typical
        spread = torch.linspace(np.arcsinh(low / knee), np.arcsinh(high / knee), self.atoms)
        new, prior = knee * spread.sinh(), -spread.abs()
        columns = [np.interp(new.numpy(), old.numpy(), basis) for basis in np.eye(self.atoms)]
        interpolation = torch.from_numpy(np.stack(columns, 1)).float()
        if keep_outputs:
            beyond = (new < old[0]) | (new > old[-1])
            prior = interpolation @ self.prior.cpu() - 4.0 * beyond
        self.prior.copy_(prior)
        self.support.copy_(new)
        return interpolation

    def mix(self, outputs: Tensor, policy: Tensor) -> Tensor:
        return (outputs.log_softmax(2) + policy.log()[..., None]).logsumexp(1)

    def baseline(self) -> Tensor:
        return self.prior


class InUnits(Head):
    """Outputs are returns divided by a unit, and Q is their mean."""

    atom_weights: Tensor  # each is the unit over the number of atoms

    def __init__(self, settings: Settings, atoms: int) -> None:
        super().__init__(settings, atoms, adapts=not settings.env.clip_rewards)
        self.register_buffer("atom_weights", torch.full((atoms,), 1 / atoms))

    @property
    def unit(self) -> Tensor:
        return self.atom_weights.sum()

    def q_values(self, outputs: Tensor) -> Tensor:
        # Not `@`: ONNX Runtime miscomputes a transposed tensor's product with a vector.
        return (outputs * self.atom_weights).sum(-1)

    def refit(self, low: float, high: float, typical: float, keep_outputs: bool) -> Tensor:
        new = torch.tensor(UNIT * typical / self.atoms)
        rescaling = torch.eye(self.atoms_per_pass) * (self.atom_weights[0].cpu() / new)
        self.atom_weights.copy_(new)
        return rescaling


class Scalar(InUnits):
    """The mean return alone (Mnih et al. 2015)."""

    def __init__(self, settings: Settings, features: int) -> None:
        super().__init__(settings, 1)

    def loss_and_priority(
        self, taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, levels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return losses.scalar_loss(taken, bootstrap, reward, discount, self.unit)


class Quantile(InUnits):
    """Quantiles of the return, at evenly spread levels (Dabney et al. 2018, "Quantile Regression")."""

    levels: Tensor  # [1, atoms]

    def __init__(self, settings: Settings, features: int) -> None:
        super().__init__(settings, settings.agent.quantiles)
        self.unbiased = settings.agent.unbiased_mean
        even = self.atom_weights
        self.register_buffer("levels", (even.cumsum(0) - even / 2)[None], persistent=False)

    def loss_and_priority(
        self, taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, levels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        levels = self.levels if levels is None else levels
        return losses.quantile_loss(taken, bootstrap, reward, discount, self.unit, levels, self.unbiased)


class Implicit(Quantile):
    """One pass for each quantile, at random levels in training (Dabney et al. 2018, "Implicit Quantile Networks")."""

    frequencies: Tensor

    def __init__(self, settings: Settings, features: int) -> None:
        super().__init__(settings, features)
        self.atoms_per_pass = 1
        self.embedding = nn.Linear(COSINES, features)
        self.register_buffer("frequencies", torch.pi * torch.arange(COSINES), persistent=False)

    def draw_levels(self, batch: int) -> Tensor:
        return torch.rand(batch, self.atoms, device=self.levels.device)

    def embed(self, features: Tensor, levels: Tensor | None) -> Tensor:
        cosines = ((self.levels if levels is None else levels)[..., None] * self.frequencies).cos()
        return (features[:, None] * self.embedding(cosines).relu()).flatten(0, 1)

    def join_passes(self, outputs: Tensor) -> Tensor:
        return outputs.view(-1, self.atoms, outputs.shape[1]).transpose(1, 2)


def make_head(settings: Settings, features: int) -> Head:
    return import_object(HEADS[settings.agent.head].implementation)(settings, features)
