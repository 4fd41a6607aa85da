"""Takes observations and masks as an environment gives them, and refuses those that do not fit its spaces."""

from typing import Any

import numpy as np

from rainbowx_core.errors import RainbowxError
from rainbowx_core.spec import Leaf, Spec


def read_mask(spec: Spec, mask: Any, *, final: bool = False) -> np.ndarray:
    """A `final` observation is never acted on, so its mask may be empty or absent: then every action counts."""
    legal = _flat_mask(spec, mask) != 0 if mask is not None else np.zeros(0, bool)
    if final and not legal.any():
        return np.ones(spec.actions, bool)
    if spec.mask_source == "observation" and legal.shape[-1:] == (spec.actions,):
        legal = legal.reshape(-1, spec.actions)[-1]  # the newest, where observations are stacked
    if legal.shape != (spec.actions,):
        wanted = f"there are {spec.actions} actions."
        if spec.dimensions:
            wanted = f"needs an entry for each value of each dimension: {list(spec.dimensions.sizes)}."
        raise RainbowxError(f"{spec.mask_name} has shape {legal.shape}, but {wanted}")
    if final:
        return spec.branches.or_all(legal)
    if spec.branches.empty(legal).any() if spec.dimensions else not legal.any():
        where = f" in dimension {spec.branches.empty(legal).argmax()}" if spec.dimensions else ""
        raise RainbowxError(f"{spec.mask_name} allows no action{where}, but the episode has not ended.")
    return legal


def _flat_mask(spec: Spec, mask: Any) -> np.ndarray:
    """Dimensions may have an array each, or a row each."""
    if spec.dimensions and isinstance(mask, tuple | list) and any(np.ndim(part) for part in mask):
        if (sizes := [np.size(part) for part in mask]) != list(spec.dimensions.sizes):
            raise RainbowxError(f"{spec.mask_name} has parts of {sizes} entries, not {list(spec.dimensions.sizes)}.")
        return np.concatenate(mask, axis=None)
    flat = np.asarray(mask)
    if spec.dimensions and flat.ndim >= 2 and spec.dimensions.sizes == flat.shape[-1:] * flat.shape[-2]:
        return flat.reshape(*flat.shape[:-2], -1)
    return flat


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
        self.frames[row, self.spec.offsets[-1] :][: self.spec.actions] = read_mask(self.spec, mask, final=final)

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
