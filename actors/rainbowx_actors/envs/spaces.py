"""Describes Gymnasium spaces as a Spec, or says why it cannot."""

import math
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from gymnasium import Space, spaces
from msgspec.structs import replace

from rainbowx_core.errors import RainbowxError
from rainbowx_core.settings import Wrapper
from rainbowx_core.spec import Leaf, Spec

MAX_ACTIONS = 10_000
MAX_CATEGORIES = 100_000  # in one leaf; each is an input of the network
MAX_FRAME_BYTES = 16 * 2**20

Path = tuple[str | int, ...]


class _Unsupported(RainbowxError):
    """A kind of space that a wrapper can filter out."""


def describe(observation_space: Space, action_space: Space, wrappers: Sequence[str | Wrapper] = ()) -> Spec:
    """`wrappers` are those in use, which a remedy has to keep."""
    if isinstance(action_space, spaces.Box):
        raise RainbowxError(
            f"The action space is continuous: {action_space}. Q-learning needs a Discrete one. "
            "The wrapper gymnasium.wrappers:DiscretizeAction can make one (see env.wrappers)."
        )
    if not isinstance(action_space, spaces.Discrete):
        raise RainbowxError(
            f"The action space is {action_space}, and only Discrete is supported. "
            "Number the combinations in a gymnasium.ActionWrapper."
        )
    if action_space.n > MAX_ACTIONS:
        raise RainbowxError(f"There are {action_space.n:,} actions, and the limit is {MAX_ACTIONS:,}.")
    try:
        spec = Spec(tuple(_leaves(observation_space, ())), int(action_space.n), int(action_space.start))
    except _Unsupported as error:
        raise RainbowxError(f"{error}{_filter_remedy(observation_space, wrappers)}") from None
    if not spec.leaves:
        raise RainbowxError(f"The observation space holds no values: {observation_space}.")
    if spec.frame_bytes > MAX_FRAME_BYTES:
        raise RainbowxError(f"An observation takes {spec.frame_bytes:,} bytes, and the limit is {MAX_FRAME_BYTES:,}.")
    return spec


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
