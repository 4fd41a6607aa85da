"""The head that gives a probability to each of some returns."""

import numpy as np
import torch
from torch import Tensor

from rainbowx_agent import losses
from rainbowx_agent.heads import Head, Returns
from rainbowx_core.settings import Settings

KNEE = 0.25  # the share of the typical return at which the atoms turn from evenly to geometrically spaced
RESERVE_STEP = 5.0  # from one of the outer atoms to the next
NEAR = 4.0  # times the size of Q and of the evenly spaced atoms' range, within which all atoms weigh the same
HEAVIEST = 1e6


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
        weights = self._weights(taken.detach()) if self.adapts else None
        return losses.categorical_loss(taken, bootstrap, reward, discount, self.support, weights)

    def _weights(self, taken: Tensor) -> Tensor:
        """Far atoms weigh more. Cross-entropy hardly minds a chance of 1e-5, which at -1e5 moves Q by 1."""
        q_values = self.q_values(taken)[:, None]
        near = NEAR * (q_values.abs() + self.support.diff().min() * self.atoms)
        return ((self.support - q_values).abs() / near).clamp(1, HEAVIEST)

    def refit(self, returns: Returns, first: bool) -> Tensor:
        """Atoms are evenly spaced up to about the knee and geometrically beyond, where they start less likely.

        An eighth at each end reach far past the returns so far, so that as a rule a new reward moves no atom.
        """
        old, same = self.support.to("cpu", copy=True), torch.eye(self.atoms)
        if not first and old[0] <= returns.low and returns.high <= old[-1]:
            return same
        knee, reserve = KNEE * returns.typical, self.atoms // 8
        if not first:  # the values so far keep some atoms around them
            knee = min(knee, float(old.diff().min()) * self.atoms / 8)
        low, high = min(returns.low, -returns.extreme / 16), max(returns.high, returns.extreme / 16)
        spread = torch.linspace(np.arcsinh(low / knee), np.arcsinh(high / knee), self.atoms - 2 * reserve)
        if reserve:  # it covers what this shift loses
            spread = spread - spread[spread.abs().argmin()]
        core, outer = knee * spread.sinh(), RESERVE_STEP ** torch.arange(1.0, reserve + 1)
        new = torch.cat([low * outer.flip(0), core, high * outer]).clamp(-1e38, 1e38)
        self.support.copy_(new)
        if first:  # any returns so far were 0, so what was learnt of that atom goes to its new place
            prior = _unlikely_beyond(new, float(core[0]), float(core[-1])) - (new / knee).asinh().abs()
            self.prior.copy_(prior - 4 * (new != 0) if returns.were_zero else prior)
            return same.roll(int(new.abs().argmin() - old.abs().argmin()), 0)
        columns = [np.interp(new.numpy(), old.numpy(), basis) for basis in np.eye(self.atoms)]
        interpolation = torch.from_numpy(np.stack(columns, 1)).float()
        self.prior.copy_(interpolation @ self.prior.cpu() + _unlikely_beyond(new, float(old[0]), float(old[-1])))
        return interpolation

    def clipping(self, bootstrap: Tensor, reward: Tensor, discount: Tensor) -> tuple[float, float] | None:
        if self.adapts:
            return None
        targets, chances = torch.addcmul(reward[:, None], discount[:, None], self.support), bootstrap.softmax(1)
        cut = (targets - targets.clamp(self.support[0], self.support[-1])).abs()
        return float((chances * (cut > 0)).sum(1).mean()), float((chances * cut).sum(1).mean())

    def mix(self, outputs: Tensor, policy: Tensor) -> Tensor:
        return (outputs.log_softmax(2) + policy.log()[..., None]).logsumexp(1)

    def join(self, outputs: Tensor) -> Tensor:
        """A mixture, whose mean is the mean of the branches'."""
        return outputs.log_softmax(2).logsumexp(1) if outputs.shape[1] > 1 else super().join(outputs)

    def baseline(self) -> Tensor:
        return self.prior


def _unlikely_beyond(support: Tensor, low: float, high: float) -> Tensor:
    """Logits under which the atoms outside a range add next to nothing to Q."""
    distance = (support - support.clamp(low, high)).abs() / (high - low)
    return torch.where(distance > 1e-4, -4 - 2 * distance.log1p(), 0)
