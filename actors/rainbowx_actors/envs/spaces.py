"""Describes Gymnasium spaces as a Spec, or says why it cannot."""

import math
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from gymnasium import Space, spaces
from msgspec.structs import replace

from rainbowx_core.actions import Dimensions
from rainbowx_core.errors import RainbowxError
from rainbowx_core.settings import Wrapper
from rainbowx_core.spec import MAX_ACTIONS, Leaf, Spec

LOOSEST_BOUND = 1e30  # beyond it, a bound is the dtype's own and stands for none
MAX_CATEGORIES = 100_000  # in one leaf; each is an input of the network
MAX_FRAME_BYTES = 16 * 2**20

Path = tuple[str | int, ...]


class _Unsupported(RainbowxError):
    """A kind of space that a wrapper can filter out."""


def describe(observation_space: Space, action_space: Space, wrappers: Sequence[str | Wrapper] = ()) -> Spec:
    """`wrappers` are those in use, which a remedy has to keep."""
    spec = _of_actions(action_space)
    try:
        spec = replace(spec, leaves=tuple(_leaves(observation_space, ())))
    except _Unsupported as error:
        raise RainbowxError(f"{error}{_filter_remedy(observation_space, wrappers)}") from None
    if not spec.leaves:
        raise RainbowxError(f"The observation space holds no values: {observation_space}.")
    if spec.frame_bytes > MAX_FRAME_BYTES:
        raise RainbowxError(f"An observation takes {spec.frame_bytes:,} bytes, and the limit is {MAX_FRAME_BYTES:,}.")
    return spec


def _of_actions(space: Space) -> Spec:
    if isinstance(space, spaces.Discrete):
        if space.n > MAX_ACTIONS:
            raise RainbowxError(f"There are {space.n:,} actions, and the limit is {MAX_ACTIONS:,}.")
        return Spec((), int(space.n), int(space.start))
    kind: Literal["MultiDiscrete", "MultiBinary", "Box"]
    if isinstance(space, spaces.MultiDiscrete):
        kind, low, high = "MultiDiscrete", space.start, space.start.astype(object) + space.nvec.astype(object) - 1
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "MultiBinary", np.zeros(space.shape, int), np.ones(space.shape, int)
    elif isinstance(space, spaces.Box):
        kind, low, high = "Box", space.low + 0, space.high + 0  # booleans become numbers
        if not (space.is_bounded() and (np.abs([low, high], dtype=float) < LOOSEST_BOUND).all()):
            raise RainbowxError(
                f"The action space is unbounded: {space}. Each dimension's values are spread between its bounds, so "
                "declare the range that matters, as with gymnasium.wrappers:TransformAction."
            )
    else:
        raise RainbowxError(
            f"The action space is {space}. Supported are Discrete, MultiDiscrete, MultiBinary and a bounded Box. "
            "Make one of those from it, in a gymnasium.ActionWrapper."
        )
    if not 0 < np.size(low) <= MAX_ACTIONS:
        raise RainbowxError(f"The action has {np.size(low):,} dimensions. It needs from 1 to {MAX_ACTIONS:,}.")
    lows, highs = (tuple(np.ravel(bounds).tolist()) for bounds in (low, high))
    dimensions = Dimensions(kind, np.dtype(space.dtype).name, tuple(map(int, np.shape(low))), lows, highs)
    return Spec((), 0, dimensions=dimensions).binned(None)


def _filter_remedy(space: Space, wrappers: Sequence[str | Wrapper]) -> str:
    kept = []
    for key, child in _children(space):
        with suppress(_Unsupported):
            list(_leaves(child, ()))
            kept.append(key)
    if not kept:
        return ""
    entries = [entry if isinstance(entry, str) else entry.model_dump() for entry in wrappers]
    entries.append({"id": "gymnasium.wrappers:FilterObservation", "kwargs": {"filter_keys": kept}})
    typed = repr(entries) if '"' in repr(entries) else repr(entries).replace("'", '"')  # so that it needs no escapes
    return f" To leave it out, add: --set {shlex.quote(f'env.wrappers={typed}')}"


def _children(space: Space) -> list[tuple[str | int, Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else []


def _leaves(space: Space, path: Path) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in _children(space):
            yield from _leaves(child, (*path, key))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        if sum(counts.ravel().tolist()) > MAX_CATEGORIES:
            raise RainbowxError(f"{space} has over {MAX_CATEGORIES:,} values to one-hot encode. Declare it as a Box.")
        starts = tuple(np.ravel(space.start).tolist())
        yield Leaf(path, "category", "int64", counts.shape, starts=starts, counts=tuple(counts.ravel().tolist()))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        if math.prod(space.shape):
            leaf = _array_leaf(path, np.dtype(space.dtype).name, tuple(map(int, space.shape)))
            yield replace(leaf, dtype="bool", declared=leaf.dtype) if isinstance(space, spaces.MultiBinary) else leaf
    else:
        raise _Unsupported(
            f"The space of {'.'.join(map(str, ['observation', *path]))} is {type(space).__name__}. Supported are those "
            "of fixed shape: Box, Discrete, MultiDiscrete, MultiBinary, and Dict and Tuple of them."
        )


def _array_leaf(path: Path, dtype: str, shape: tuple[int, ...]) -> Leaf:
    """Only the shape decides what is an image: dtypes and bounds are too often declared loosely."""
    if len(shape) == 2 and min(shape) >= 16:
        return Leaf(path, "image", dtype, shape)
    if len(shape) >= 3:
        first, middle, last = shape[-3:]
        channels_last = first == middle or (middle != last and last <= first)
        image = Leaf(path, "image", dtype, shape, channels_last)
        if min(image.sides) >= 5:
            return image
    return Leaf(path, "vector", dtype, shape)
