"""What every kind of vector of environments gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from rainbowx_core.spec import Spec
from rainbowx_core.user_metrics import Numbers


@dataclass
class Step:
    """One step of each environment. The frames are valid until the next step."""

    frames: np.ndarray  # what to act on next: after an ending, the first of the new episode
    rewards: np.ndarray  # raw
    terminated: np.ndarray
    truncated: np.ndarray  # and not terminated
    final_frames: np.ndarray  # where truncated, the episode's last observation
    life_lost: np.ndarray | bool = False
    # Some vectors spend the step after an ending on the reset. It counts as terminated, and is no transition.
    idle: np.ndarray | np.bool = np.False_
    abandoned: np.ndarray | np.bool = np.False_  # truncated by us, and so no whole episode
    info: Callable[[int], Numbers] = lambda row: {}  # the numbers in one environment's info

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @property
    def completed(self) -> np.ndarray:
        """Where a whole episode has been played."""
        return self.ended & ~(self.idle | self.abandoned)

    def abandoning_all(self) -> Step:
        """As if every episode that goes on had met a time limit."""
        going = ~self.ended
        final_frames = np.where(going[:, None], self.frames, self.final_frames)
        return replace(self, truncated=self.truncated | going, final_frames=final_frames, abandoned=going)


class Vector(Protocol):
    """Several environments stepped together, with observations as frames. An episode that ends is restarted."""

    count: int
    spec: Spec  # its masks are known after the first reset

    def reset(self, rng: np.random.Generator) -> np.ndarray: ...

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Step:
        """`actions` are [count, branches]. With `rows`, only those need to move, and none needs to restart."""

    def call(self, method: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        """On each of the user's environments."""

    def close(self) -> None: ...


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**31 - 1, size=count)  # ALE takes nothing larger
