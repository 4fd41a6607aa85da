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

    def read_mask(self, mask: Any, *, final: bool = False) -> np.ndarray:
        """A `final` observation is never acted on, so its mask may be empty or absent: then every action counts."""
        legal = self._flat_mask(mask) != 0 if mask is not None else np.zeros(0, bool)
        if final and not legal.any():
            return np.ones(self.actions, bool)
        if self.mask_source == "observation" and legal.shape[-1:] == (self.actions,):
            legal = legal.reshape(-1, self.actions)[-1]  # the newest, where observations are stacked
        if legal.shape != (self.actions,):
            wanted = f"there are {self.actions} actions."
            if self.dimensions:
                wanted = f"needs an entry for each value of each dimension: {list(self.dimensions.sizes)}."
            raise RainbowxError(f"{self.mask_name} has shape {legal.shape}, but {wanted}")
        if final:
            return self.branches.or_all(legal)
        if self.branches.empty(legal).any() if self.dimensions else not legal.any():
            where = f" in dimension {self.branches.empty(legal).argmax()}" if self.dimensions else ""
            raise RainbowxError(f"{self.mask_name} allows no action{where}, but the episode has not ended.")
        return legal

    def _flat_mask(self, mask: Any) -> np.ndarray:
        """Dimensions may have an array each, or a row each."""
        if self.dimensions and isinstance(mask, tuple | list) and any(np.ndim(part) for part in mask):
            if (sizes := [np.size(part) for part in mask]) != list(self.dimensions.sizes):
                raise RainbowxError(
                    f"{self.mask_name} has parts of {sizes} entries, not {list(self.dimensions.sizes)}."
                )
            return np.concatenate(mask, axis=None)
        flat = np.asarray(mask)
        if self.dimensions and flat.ndim >= 2 and self.dimensions.sizes == flat.shape[-1:] * flat.shape[-2]:
            return flat.reshape(*flat.shape[:-2], -1)
        return flat


def _aligned(nbytes: int) -> int:
    return -(-nbytes // 8) * 8


def _copy(leaf: Leaf, value: np.ndarray, place: np.ndarray) -> None:
    if value.shape != place.shape:
        raise RainbowxError(f"{leaf.name} has shape {value.shape}, but {place.shape} is expected.")
    if value.dtype == place.dtype:
        place[...] = value
        return
    if value.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            place[...] = value
        if place.dtype.kind == "f" or np.array_equal(place, value):
            return
    raise RainbowxError(f"{leaf.name} holds {value.dtype} values that its space's {leaf.dtype} cannot hold.")


class FrameBuffer:
    """Some frames that observations are copied into, exactly or not at all."""

    def __init__(self, spec: Spec, count: int) -> None:
        self.spec = spec
        self.frames = np.zeros((count, spec.frame_bytes), np.uint8)
        self.columns = [
            (leaf, self.frames[:, offset : offset + leaf.nbytes].view(leaf.dtype).reshape(count, *leaf.shape))
            for leaf, offset in zip(spec.leaves, spec.offsets, strict=False)
        ]

    def write(self, row: int, observation: Any) -> None:
        for leaf, column in self.columns:
            _copy(leaf, leaf.find(observation), column[row, ...])

    def write_all(self, observations: Any, axes: tuple[int, ...]) -> None:
        """Each of their arrays has these `axes` before its own shape."""
        for leaf, column in self.columns:
            _copy(leaf, leaf.find(observations), column.reshape(axes + leaf.shape, copy=False))

    def write_mask(self, row: int, mask: Any, *, final: bool = False) -> None:
        if mask is None and not final:
            raise RainbowxError(f"{self.spec.mask_name} was there at the first reset, but is missing now.")
        self.frames[row, self.spec.offsets[-1] :][: self.spec.actions] = self.spec.read_mask(mask, final=final)

    def check(self, rows: Any = slice(None)) -> None:
        """Refuse values that would poison training."""
        for leaf, column in self.columns:
            if column.dtype.kind == "f" and not np.isfinite(column[rows]).all():
                raise RainbowxError(f"{leaf.name} holds NaN or infinity.")
            if leaf.kind == "category":
                codes = column[rows].reshape(-1, len(leaf.counts)) - leaf.starts
                outside = (codes < 0) | (codes >= leaf.counts)
                if outside.any():
                    raise RainbowxError(f"{leaf.name} holds {(codes + leaf.starts)[outside][0]}, outside its space.")


def stack_rows(newest: np.ndarray, history: np.ndarray, stack: int) -> np.ndarray:
    """[..., stack] positions of the frames of each stack, oldest first.

    Only `history` frames before the newest belong to its episode. The episode's first frame fills the rest,
    as Gymnasium's FrameStackObservation does.
    """
    return newest[..., None] - np.minimum(np.arange(stack - 1, -1, -1), history[..., None])
