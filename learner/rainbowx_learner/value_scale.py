"""Fits the networks' outputs to the rewards, so that returns of any size are learnt and none is clipped.

A transition's fixed point is reward / (1 - discount). Its target, reward + discount × z, lies between that point
and z. So a support that holds every fixed point holds every target.
"""

import numpy as np

from rainbowx_agent.network import Network

HEADROOM = 1.25  # so that refits are rare


class ValueScale:
    def __init__(self, *networks: Network) -> None:
        self.networks = networks
        self.low, self.high = networks[0].head.fitted.tolist()

    def widen(self, transitions: np.ndarray) -> None:
        """Call this before training on `transitions`."""
        if not self.networks[0].head.adapts:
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
            network.rescale(self.low, self.high, typical, keep_outputs=not first)
