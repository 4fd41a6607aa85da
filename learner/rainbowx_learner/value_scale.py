"""Fits the networks' outputs to the rewards, so that returns of any size are learnt and none is clipped.

A transition's fixed point is reward / (1 - discount). Its target, reward + discount × z, lies between that point
and z. So a support that holds every fixed point holds every target.
"""

import numpy as np

from rainbowx_agent.heads import Returns
from rainbowx_agent.network import Network

HEADROOM = 1.25  # so that refits are rare
SPREAD = 2  # the most that an ordinary reward may be, over the lower quartile
WIDEST = 1e6  # the most that the largest return may be, over the typical one


class ValueScale:
    def __init__(self, *networks: Network) -> None:
        self.networks = networks
        self.low, self.high = networks[0].head.fitted.tolist()
        self._zeros_seen = False
        self._deaf = [each.memory for each in networks if each.memory and not each.memory.reward_gain]  # to rewards

    @property
    def rewarded(self) -> bool:
        """Whether a reward other than 0 has come. That is not tracked for a fixed scale."""
        return self.low != self.high or not self.networks[0].head.adapts

    def widen(self, transitions: np.ndarray) -> None:
        """Call this before training on `transitions`."""
        if self._deaf:
            self._scale_last_rewards(transitions["last_reward"][transitions["begun"]])
        if not self.networks[0].head.adapts:
            return
        points = transitions["reward"] / np.maximum(1.0 - transitions["discount"].astype(np.float64), 1e-7)
        low, high = float(points.min()), float(points.max())
        if self.low <= low and high <= self.high:
            self._zeros_seen = not self.rewarded
            return
        first = self.low == self.high
        self.low, self.high = min(self.low, low * HEADROOM), max(self.high, high * HEADROOM)
        typical, reward = _ordinary_sizes(transitions[points != 0], np.abs(points[points != 0]))
        returns = Returns(
            self.low, self.high, max(typical, max(-self.low, self.high) / WIDEST), reward, self._zeros_seen
        )
        for network in self.networks:
            network.rescale(returns, first)

    def _scale_last_rewards(self, rewards: np.ndarray) -> None:
        """Once, when they are first seen to differ."""
        rewards = np.unique(rewards[~np.isnan(rewards)])
        if len(rewards) > 1:
            size = max(float(np.median(np.abs(rewards[rewards != 0]))), 1e-30)
            while self._deaf:
                memory = self._deaf.pop()
                memory.reward_gain.fill_(1 if memory.clips_rewards else 1 / size)


def _ordinary_sizes(transitions: np.ndarray, points: np.ndarray) -> tuple[float, float]:
    """The mean size of a return and of one step's reward, with the large rewards counted as ordinary ones.

    What is ordinary is set by the smaller rewards, whether those are the commoner ones or the commoner kinds.
    """
    steps = np.maximum(transitions["offset"], 1)  # a window that ends an episode counts as one
    rewards = np.abs(transitions["reward"].astype(np.float64)) / steps
    smaller = min(np.quantile(sample, 0.25, method="lower") for sample in (rewards, np.unique(rewards)))
    shares = np.minimum(1, SPREAD * smaller / rewards)
    return float((shares * points).mean()), float((shares * rewards).mean())
