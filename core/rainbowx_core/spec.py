"""What an environment observes and accepts, as plain data, and how an observation is laid out in a frame.

A frame is one row of bytes: each array of the observation in its own dtype, then the action mask if there is one.
Everything between the environment and the network handles only frames.
"""

import math
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from rainbowx_core.actions import Branches, Dimensions
from rainbowx_core.errors import RainbowxError

LARGE_IMAGE_SIDE = 64  # from here up an image gets the Nature convolutions
MASK = "action_mask"
MAX_ACTIONS = 10_000

MaskSource = Literal["info", "observation", "method"]


class Leaf(msgspec.Struct, frozen=True):
    """One array of a possibly nested observation."""

    path: tuple[str | int, ...]
    kind: Literal["vector", "image", "category"]
    dtype: str
    shape: tuple[int, ...]
    channels_last: bool = False  # images
    declared: str | None = None  # the space's own dtype, where it is not the stored one
    starts: tuple[int, ...] = ()  # categories: each element's lowest value
    counts: tuple[int, ...] = ()  # categories: each element's number of values

    @property
    def name(self) -> str:
        return ".".join(["observation", *map(str, self.path)])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def sides(self) -> tuple[int, ...]:
        """An image's height and width."""
        return self.shape[-3:-1] if self.channels_last else self.shape[-2:]

    @property
    def is_large_image(self) -> bool:
        return self.kind == "image" and min(self.sides) >= LARGE_IMAGE_SIDE

    @property
    def is_byte_grid(self) -> bool:
        """A small image of bytes, with an axis for its channels."""
        return (
            self.kind == "image" and not self.is_large_image and len(self.shape) > 2 and self.dtype in ("uint8", "int8")
        )

    def find(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
        except LookupError, TypeError:
            raise RainbowxError(f"{self.name} is missing, though the observation space declares it.") from None
        return np.asarray(observation)


class Spec(msgspec.Struct, frozen=True, dict=True):
    leaves: tuple[Leaf, ...]
    actions: int  # the values of all branches together
    action_start: int = 0
    masked: bool = False
    mask_source: MaskSource = "info"
    dimensions: Dimensions | None = None  # unless the action space is Discrete

    @cached_property
    def branches(self) -> Branches:
        return Branches(self.dimensions.sizes if self.dimensions else [self.actions])

    @property
    def bins(self) -> int | None:
        return self.dimensions.bins if self.dimensions else None

    def binned(self, bins: int | None) -> Spec:
        """With so many in each dimension of a Box action, or with the default."""
        if not self.dimensions:
            return self
        dimensions = self.dimensions.binned(bins)
        if (actions := sum(dimensions.sizes)) > MAX_ACTIONS:
            raise RainbowxError(
                f"The action's dimensions have {actions:,} values in all. The limit is {MAX_ACTIONS:,}."
            )
        return replace(self, actions=actions, dimensions=dimensions)

    def in_space(self, actions: np.ndarray) -> np.ndarray:
        """[envs, branches] actions, as a vector of the environments takes them."""
        if not self.dimensions:
            return actions[:, 0] + self.action_start
        return self.dimensions.values[actions + self.branches.starts].reshape(len(actions), *self.dimensions.shape)

    @cached_property
    def offsets(self) -> list[int]:
        """Where each leaf starts in a frame, then where the mask does. Multiples of 8 suit every dtype."""
        return [0, *np.cumsum([_aligned(leaf.nbytes) for leaf in self.leaves]).tolist()]

    @property
    def frame_bytes(self) -> int:
        return self.offsets[-1] + (_aligned(self.actions) if self.masked else 0)

    @property
    def has_large_image(self) -> bool:
        return any(leaf.is_large_image for leaf in self.leaves)

    @property
    def mask_name(self) -> str:
        return "env.action_masks()" if self.mask_source == "method" else f"{self.mask_source}['{MASK}']"

    def legal(self, frames: Any) -> Any:
        """[..., actions] booleans from [..., frame_bytes] frames (NumPy or torch), or None without masks."""
        return frames[..., self.offsets[-1] : self.offsets[-1] + self.actions] != 0 if self.masked else None

    def random_actions(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[frames, branches], uniform over what is legal."""
        if self.masked:
            return self.branches.best(np.where(self.legal(frames), rng.random((len(frames), self.actions)), -1))
        sizes = self.branches.sizes if self.dimensions else self.actions  # one bound is quicker
        return rng.integers(sizes, size=(len(frames), self.branches.count))


def _aligned(nbytes: int) -> int:
    return -(-nbytes // 8) * 8


def stack_rows(newest: np.ndarray, history: np.ndarray, stack: int) -> np.ndarray:
    """[..., stack] positions of the frames of each stack, oldest first.

    Only `history` frames before the newest belong to its episode. The episode's first frame fills the rest,
    as Gymnasium's FrameStackObservation does.
    """
    return newest[..., None] - np.minimum(np.arange(stack - 1, -1, -1), history[..., None])
