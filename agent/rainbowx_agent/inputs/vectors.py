"""Inputs whose elements are each treated on their own."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rainbowx_agent.devices import upload
from rainbowx_agent.inputs.statistics import RobustStatistics
from rainbowx_core.spec import Leaf

CLIP = 10.0  # standard deviations
TAIL = 4.0  # standard deviations, around which a robust input turns from linear to flat
OBSERVED_VALUES = 2**17  # the most of one block that robust statistics look at in full


class Input(nn.Module):
    shape: Sequence[int]  # of one output

    def observe(self, values: Tensor) -> None:
        """Take [count, *shape] new observations, which are on the host, into the statistics."""

    def learner_state(self) -> dict[str, Tensor]:
        """What `observe` needs to go on after a restart, besides the buffers. It is not broadcast."""
        return {}


class OneHot(Input):
    shift: Tensor

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__()
        counts = torch.tensor(leaf.counts * stack)
        self.shape = (int(counts.sum()),)
        self.register_buffer("shift", counts.cumsum(0) - counts - torch.tensor(leaf.starts * stack), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        positions = values.flatten(1).long() + self.shift
        return torch.zeros(values.shape[0], *self.shape, device=values.device).scatter_(1, positions, 1.0)


def _exact_dtype(leaf: Leaf) -> torch.dtype:
    """Wide dtypes are centred before they are rounded, so that 1e9 + 1 differs from 1e9."""
    return torch.float64 if leaf.dtype in ("float64", "int32", "uint32", "int64", "uint64") else torch.float32


class Robust(Input):
    """Each element by the centre and the spread of its inliers. Outliers keep their order, within ±2π."""

    centre: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__()
        self.size = math.prod(leaf.shape)
        self.shape = (stack * self.size,)
        self.statistics = RobustStatistics(self.size)
        self.register_buffer("centre", torch.zeros(self.size, dtype=_exact_dtype(leaf)))
        self.register_buffer("scale", torch.ones_like(self.centre))

    def observe(self, values: Tensor) -> None:
        rows = values.reshape(-1, self.size).numpy()
        if rows.size > OBSERVED_VALUES:  # with the extremes, so that no element that varies is missed
            rows = np.vstack([rows[:: -(-rows.size // OBSERVED_VALUES)], rows.min(0), rows.max(0)])
        self.statistics.add(rows)
        spread = torch.from_numpy(self.statistics.spread)
        scale = torch.where(spread > 0, 1 / (TAIL * spread).clamp(min=1e-35), 0)
        self.centre.copy_(upload(torch.from_numpy(self.statistics.centre), self.centre.device))
        self.scale.copy_(upload(scale, self.scale.device))

    def learner_state(self) -> dict[str, Tensor]:
        arrays = {"hashes": self.statistics.hashes.view(np.int64), "figures": self.statistics.figures}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def forward(self, values: Tensor) -> Tensor:
        centred = values.reshape(*values.shape[:2], self.size).to(self.centre.dtype) - self.centre
        return centred.mul_(self.scale).float().atan_().mul_(TAIL).flatten(1)


class Standardised(Input):
    """Each element by its running mean and standard deviation."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf, stack: int, normalize: bool) -> None:
        super().__init__()
        self.size = math.prod(leaf.shape)
        self.shape = (stack * self.size,)
        self.adapts = normalize and leaf.dtype != "bool"
        self.exact = _exact_dtype(leaf)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(self.size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(self.size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(self.size, dtype=self.exact))

    def observe(self, values: Tensor) -> None:
        if not self.adapts:
            return
        values = upload(values, self.mean.device).reshape(-1, self.size).double()
        mean = values.mean(0)
        variance = (values - mean).square_().mean(0)
        self.count += len(values)
        share, delta = len(values) / self.count, mean - self.mean
        self.mean += share * delta
        self.variance += share * (variance - self.variance + (1 - share) * delta.square())
        deviation = self.variance.sqrt()
        varies = deviation > (1e-14 * self.mean.abs()).clamp(min=1e-30)  # by more than rounding
        self.scale.copy_(torch.where(varies, 1 / deviation, 0))

    def forward(self, values: Tensor) -> Tensor:
        if not self.adapts:
            return values.flatten(1).float()
        centred = values.reshape(*values.shape[:2], self.size).to(self.exact) - self.mean.to(self.exact)
        return (centred * self.scale).clamp_(-CLIP, CLIP).flatten(1).float()
