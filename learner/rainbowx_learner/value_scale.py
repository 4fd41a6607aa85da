"""Fits the networks' outputs to the rewards, so that returns of any size are learnt and none is clipped.

A transition's fixed point is reward / (1 - discount). Its target, reward + discount × z, lies between that point
and z. So a support that holds every fixed point holds every target.
"""

import numpy as np
import torch
from torch import Tensor

from rainbowx_agent.network import Network
from rainbowx_core.settings import Settings

HEADROOM = 1.25  # so that refits are rare
# Both are shares of the typical fixed point.
KNEE = 0.25  # where the atoms' spacing turns from even to geometric
UNIT = 0.1  # what an output of 1 stands for, in a scalar or quantile head


class ValueScale:
    def __init__(self, settings: Settings, *networks: Network) -> None:
        agent = settings.agent
        self.adapts = agent.support == "auto" if agent.head == "categorical" else not settings.env.clip_rewards
        self.networks = networks
        self.low, self.high = networks[0].fitted.tolist()

    def widen(self, transitions: np.ndarray) -> None:
        """Call this before training on `transitions`."""
        if not self.adapts:
            return
        points = transitions["reward"] / np.maximum(1.0 - transitions["discount"].astype(np.float64), 1e-7)
        low, high = float(points.min()), float(points.max())
        if self.low <= low and high <= self.high:
            return
        first = self.low == self.high
        self.low, self.high = min(self.low, low * HEADROOM), max(self.high, high * HEADROOM)
        typical = max(float(np.abs(points[points != 0]).mean()), max(-self.low, self.high) / 100)
        if self.networks[0].agent.munchausen:  # its bonus takes up to a typical reward off each step
            self.low = min(self.low, low - typical)
        for network in self.networks:
            self._fit(network, typical, keep_outputs=not first)

    @torch.no_grad()
    def _fit(self, network: Network, typical: float, keep_outputs: bool) -> None:
        old = network.support.cpu()
        if network.categorical:
            # Atoms are evenly spaced up to about the knee and geometrically beyond, where they start less likely.
            knee = KNEE * typical
            spread = torch.linspace(np.arcsinh(self.low / knee), np.arcsinh(self.high / knee), network.atoms)
            new, prior = knee * spread.sinh(), -spread.abs()
            mixing = _interpolation(old, new)
            if keep_outputs:
                beyond = (new < old[0]) | (new > old[-1])
                prior = mixing @ network.prior.cpu() - 4.0 * beyond
            network.prior.copy_(prior)
        else:
            new = torch.full_like(old, UNIT * typical / len(old))
            mixing = torch.eye(network.atoms_per_pass) * (old[0] / new[0])
        network.support.copy_(new)
        network.reward_unit.fill_(typical * (1 - network.agent.gamma))
        network.fitted.copy_(torch.tensor([self.low, self.high]))
        if keep_outputs:
            for layer in network.output_layers:
                for parameter in layer.parameters():
                    by_atom = parameter.view(len(parameter) // len(mixing), len(mixing), -1)
                    by_atom.copy_(mixing.to(parameter.device) @ by_atom)


def _interpolation(old: Tensor, new: Tensor) -> Tensor:
    """[new, old] weights that carry a function's values from the old atoms to the new."""
    columns = [np.interp(new.numpy(), old.numpy(), basis) for basis in np.eye(len(old))]
    return torch.from_numpy(np.stack(columns, 1)).float()
