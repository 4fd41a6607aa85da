"""The heads whose outputs are returns: scalar, quantile and implicit."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rainbowx_agent import losses
from rainbowx_agent.heads import Head, Returns
from rainbowx_core.settings import Settings

UNIT = 0.1  # the share of the typical return that an output of 1 stands for
CORE = 15.0  # outputs up to this size are linear in the return
FOLD = 3.0  # beyond those, each so many multiply it by e
LINEAR_GAINS = 1000.0  # the upper part of the curve is used only for returns above this many units
COSINES = 64  # in IQN's embedding of a quantile's level


class InUnits(Head):
    """The mean of the outputs stands for Q: in proportion up to CORE, and exponentially beyond.

    So one network tells 0 from 1 beside a penalty of 10,000. Targets are not sent through the inverse, which would
    favour small returns. The curve is replaced by its tangent at the prediction, and so the mean is still learnt.

    A target takes the best action's value, so an error far up the curve would feed on itself. Hence the linear part
    holds all gains but outsized ones, and no value is bootstrapped from above the highest possible return.
    """

    atom_weights: Tensor  # each is the unit over the number of atoms
    linear_top: Tensor  # the output at which the linear part ends
    ceiling: Tensor  # the highest possible return, in units

    def __init__(self, settings: Settings, atoms: int) -> None:
        super().__init__(settings, atoms, adapts=not settings.env.clip_rewards)
        agent = settings.agent
        self.unbiased = agent.unbiased_mean
        self.curved = agent.value_scale == "compressed" and not agent.linear
        # A linear agent has one weight to each feature, and each update moves that by the learning rate at most.
        self.unit_share = 1.0 if agent.linear else UNIT
        self.register_buffer("atom_weights", torch.full((atoms,), 1 / atoms))
        self.register_buffer("linear_top", torch.tensor(CORE if self.adapts else LINEAR_GAINS), persistent=self.curved)
        self.register_buffer("ceiling", torch.tensor(1e30), persistent=self.curved)

    @property
    def unit(self) -> Tensor:
        return self.atom_weights.sum()

    def q_values(self, outputs: Tensor) -> Tensor:
        if self.curved:
            return self._expand(outputs.mean(-1))[0] * self.unit
        # Not `@`: ONNX Runtime miscomputes a transposed tensor's product with a vector.
        return (outputs * self.atom_weights).sum(-1)

    def targets(self, taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """[batch, atoms] returns, on the scale of the outputs `taken`."""
        reward, discount = (reward / self.unit)[:, None], discount[:, None]
        if not self.curved:
            return torch.addcmul(reward, discount, bootstrap)
        mean = taken.detach().mean(1, keepdim=True)
        value, bend = self._expand(mean)
        return torch.addcdiv(mean, torch.addcmul(reward - value, discount, self._in_units(bootstrap)), bend.cosh())

    def mix(self, outputs: Tensor, policy: Tensor) -> Tensor:
        if not self.curved:
            return super().mix(outputs, policy)
        mixed = super().mix(self._in_units(outputs), policy)
        value = mixed.mean(1, keepdim=True)
        core = self._linear_part(value)
        bend = ((value - core) / FOLD).asinh()
        return core + FOLD * bend + (mixed - value) / bend.cosh()

    def refit(self, returns: Returns, first: bool) -> Tensor:
        """The unit never shrinks, since that could throw outputs far out on the curve."""
        old = float(self.unit)
        new = self.unit_share * max(returns.typical, 0 if self.curved else returns.extreme / 100)
        new = new if first else max(new, old)
        self.atom_weights.fill_(new / self.atoms)
        highest = returns.high / new
        self.ceiling.fill_(highest)
        if highest <= LINEAR_GAINS:
            self.linear_top.fill_(max(CORE, highest))
        return torch.eye(self.atoms_per_pass) * (1 if first else old / new)

    def _linear_part(self, values: Tensor) -> Tensor:
        return torch.minimum(values.clamp(min=-CORE), self.linear_top)

    def _expand(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        """The return in units, and the number whose cosh is the curve's slope there."""
        core = self._linear_part(mean)
        bend = ((mean - core) / FOLD).clamp(-25, 25)
        return torch.add(core, bend.sinh(), alpha=FOLD), bend

    def _in_units(self, outputs: Tensor) -> Tensor:
        """[..., atoms] to bootstrap from. Their spread is stretched by the curve's slope."""
        mean = outputs.mean(-1, keepdim=True)
        value, bend = self._expand(mean)
        slope = torch.where(value < self.ceiling, bend.cosh(), 1)
        return torch.addcmul(torch.minimum(value, self.ceiling), outputs - mean, slope)


class Scalar(InUnits):
    """The mean return alone (Mnih et al. 2015)."""

    def __init__(self, settings: Settings, features: int) -> None:
        super().__init__(settings, 1)

    def loss_and_priority(
        self, taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, levels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return losses.scalar_loss(taken, self.targets(taken, bootstrap, reward, discount), self.unbiased)


class Quantile(InUnits):
    """Quantiles of the return, at evenly spread levels (Dabney et al. 2018, "Quantile Regression")."""

    levels: Tensor  # [1, atoms]

    def __init__(self, settings: Settings, features: int) -> None:
        super().__init__(settings, settings.agent.quantiles)
        even = self.atom_weights
        self.register_buffer("levels", (even.cumsum(0) - even / 2)[None], persistent=False)

    def loss_and_priority(
        self, taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, levels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        targets = self.targets(taken, bootstrap, reward, discount)
        return losses.quantile_loss(taken, targets, self.levels if levels is None else levels, self.unbiased)


class Implicit(Quantile):
    """One pass for each quantile, at random levels in training (Dabney et al. 2018, "Implicit Quantile Networks").

    A few levels miss rare returns, and the curve would magnify their noise. So on the compressed scale the mean has
    a pass of its own, with no embedding, and the others give the spread around it.
    """

    frequencies: Tensor

    def __init__(self, settings: Settings, features: int) -> None:
        super().__init__(settings, features)
        self.atoms_per_pass = 1
        self.mean_apart = settings.agent.value_scale == "compressed"
        self.embedding = nn.Linear(COSINES, features)
        self.register_buffer("frequencies", torch.pi * torch.arange(COSINES), persistent=False)

    def draw_levels(self, batch: int) -> Tensor:
        return torch.rand(batch, self.atoms, device=self.levels.device)

    def embed(self, features: Tensor, levels: Tensor | None) -> Tensor:
        cosines = ((self.levels if levels is None else levels)[..., None] * self.frequencies).cos()
        gains = self.embedding(cosines).relu()
        return (features[:, None] * (pad(gains, (0, 0, 1, 0), value=1) if self.mean_apart else gains)).flatten(0, 1)

    def join_passes(self, outputs: Tensor) -> Tensor:
        if not self.mean_apart:
            return outputs.view(-1, self.atoms, outputs.shape[1]).transpose(1, 2)
        mean, spread = outputs.view(-1, 1 + self.atoms, outputs.shape[1]).split([1, self.atoms], 1)
        return (mean + spread - spread.mean(1, keepdim=True)).transpose(1, 2)
