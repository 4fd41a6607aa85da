"""Action spaces, as one choice in each of some branches. A Discrete space has one branch.

Inside, an action counts from 0 in each branch. Q-values and masks hold the values of all branches end to end.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace


def default_bins(dimensions: int) -> int:
    """Each bin has to be tried to be valued, so the more dimensions there are, the fewer each gets."""
    return 7 if dimensions == 1 else 5 if dimensions <= 3 else 3


class Dimensions(msgspec.Struct, frozen=True, dict=True):
    """A space with a branch for each of its elements, whose values are evenly spread from `lows` to `highs`."""

    kind: Literal["MultiDiscrete", "MultiBinary", "Box"]
    dtype: str
    shape: tuple[int, ...]
    lows: tuple[int | float, ...]
    highs: tuple[int | float, ...]
    bins: int | None = None  # of a Box

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        spans = [high - low for low, high in zip(self.lows, self.highs, strict=True)]
        if self.bins and np.dtype(self.dtype).kind == "f":
            return tuple(self.bins if span else 1 for span in spans)
        return tuple(int(min(span + 1, self.bins or span + 1)) for span in spans)

    @cached_property
    def values(self) -> np.ndarray:
        """Of all branches, end to end."""
        each = zip(self.lows, self.highs, self.sizes, strict=True)
        if np.dtype(self.dtype).kind == "f":
            return np.concatenate([np.linspace(*branch) for branch in each]).astype(self.dtype)
        whole = [low + (high - low) * k // max(1, size - 1) for low, high, size in each for k in range(size)]
        return np.array(whole, self.dtype)

    def binned(self, bins: int | None) -> Dimensions:
        return replace(self, bins=bins or default_bins(len(self.lows))) if self.kind == "Box" else self


class Branches:
    """How the values of all branches lie along one axis. What takes `library` serves NumPy and torch alike."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = np.array(sizes)
        self.count = len(sizes)
        self.starts = self.sizes.cumsum() - self.sizes
        # Neighbours of one size are worked on together, so nothing is padded and the usual space is one group.
        self._groups = [(len(list(same)), size) for size, same in itertools.groupby(sizes)]

    def groups(self, values: Any) -> list[Any]:
        """[batch, values, ...] to some of [batch, branches, size, ...]."""
        if len(self._groups) == 1:
            return [values.reshape(-1, *self._groups[0], *values.shape[2:])]
        ends = itertools.accumulate(count * size for count, size in self._groups)
        return [
            values[:, end - count * size : end].reshape(-1, count, size, *values.shape[2:])
            for end, (count, size) in zip(ends, self._groups, strict=True)
        ]

    def each(self, function: Any, values: Any, library: Any = np) -> Any:
        """The results of `function` on the groups, joined along axis 1."""
        results = [function(group) for group in self.groups(values)]
        return results[0] if len(results) == 1 else library.concatenate(results, 1)

    def best(self, values: Any, library: Any = np) -> Any:
        """[batch, values] to the [batch, branches] action with the highest of each branch."""
        return self.each(lambda group: group.argmax(2), values, library)

    def take(self, values: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """[batch, values, ...] at [batch, branches] actions, to [batch, branches, ...]."""
        return values[np.arange(len(actions))[:, None], actions + self.starts]

    def empty(self, legal: np.ndarray) -> np.ndarray:
        """[..., values] masks to [..., branches]: which allow nothing."""
        return ~np.logical_or.reduceat(legal, self.starts, -1)

    def or_all(self, legal: np.ndarray) -> np.ndarray:
        """A branch that allows nothing allows everything."""
        return legal | self.empty(legal).repeat(self.sizes, -1)
