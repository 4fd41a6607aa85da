"""What an environment and its wrappers carry from one episode to the next, and what they do to its rewards."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import vector, wrappers
from gymnasium.wrappers import vector as vector_wrappers

from rainbowx_actors.envs.pool import KeepLastObservation
from rainbowx_core.errors import RainbowxError

ITEMS = 200  # that are looked at in any one array or container

_KEEP_REWARDS = (
    gymnasium.Wrapper,
    gymnasium.ObservationWrapper,
    gymnasium.ActionWrapper,
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.FrameStackObservation,
    wrappers.TimeAwareObservation,
    vector.VectorWrapper,
    vector.VectorObservationWrapper,
    vector.VectorActionWrapper,
    vector.SyncVectorEnv,
    vector_wrappers.RecordEpisodeStatistics,
    KeepLastObservation,
)
_NORMALISERS = (wrappers.NormalizeReward, vector_wrappers.NormalizeReward, vector_wrappers.NormalizeObservation)


class Look(NamedTuple):
    """A wrapper, or the environment inside them all, just after a reset."""

    env: gymnasium.Env
    observation: list[Any]
    state: list[Any]


def look_inside(env: Any, start: Callable[[], object]) -> list[Look]:
    """`start` resets `env`, with the same seeds every time. The innermost layer comes first."""
    layers: list[Look] = []

    def watch(layer: Any, stack: ExitStack) -> None:
        reset = layer.reset

        def reset_and_look(*args: Any, **kwargs: Any) -> Any:  # Gymnasium's checker looks for the name `kwargs`
            result = reset(*args, **kwargs)
            own = {name: value for name, value in vars(layer).items() if name not in ("env", "_cached_spec")}
            layers[:] = [other for other in layers if other.env is not layer]  # a wrapper may reset more than once
            layers.append(
                Look(
                    layer, list(_values(result[:1] if isinstance(result, tuple) else result, 4)), list(_values(own, 3))
                )
            )
            return result

        if "reset" in vars(layer):
            stack.callback(setattr, layer, "reset", reset)
        else:
            stack.callback(delattr, layer, "reset")
        layer.reset = reset_and_look

    with ExitStack() as stack:
        for layer in _layers(env):
            watch(layer, stack)
        start()
    return layers


def counts_resets(first: list[Look], second: list[Look]) -> bool:
    """Whether two fresh starts in a row differ, as they do where each reset moves on to the next scenario."""
    pairs = zip(first, second, strict=False)
    return any(
        a.observation != b.observation or (a.state != b.state and not type(a.env).__module__.startswith("gymnasium."))
        for a, b in pairs
    )


def refuse_running_statistics(before: list[Look], after: list[Look]) -> None:
    """`before` and `after` some play. A wrapper that has learnt from it shows the same start differently."""
    inner_same = False
    for a, b in zip(before, after, strict=False):
        moved = [x for x in a.state if isinstance(x, float)] != [x for x in b.state if isinstance(x, float)]
        normalises = isinstance(a.env, _NORMALISERS) and a.env.update_running_mean
        if normalises or (inner_same and moved and a.observation != b.observation):
            raise RainbowxError(
                f"The wrapper {type(a.env).__name__} keeps running statistics. Each copy of the environment would "
                "have its own, and a saved policy none. Leave it out: rainbowx scales observations and rewards "
                "itself, and saves that with the weights."
            )
        inner_same = a.observation == b.observation


def may_keep_statistics(env: Any) -> bool:
    return any(type(layer) not in _KEEP_REWARDS for layer in _layers(env)[:-1])


def reward_wrappers(env: Any) -> tuple[str, ...]:
    """The names of the wrappers that are not known to pass rewards on unchanged. Other processes may hold any."""
    harmless, (*outer, core) = {kind.step for kind in _KEEP_REWARDS}, _layers(env)
    unseen = [core] if isinstance(core, vector.AsyncVectorEnv) else []
    return tuple(type(layer).__name__ for layer in outer + unseen if type(layer).step not in harmless)


def _layers(env: Any) -> list[Any]:
    """Of a vector in this process, those of its first copy too."""
    if isinstance(env, vector.SyncVectorEnv):
        return [env, *_layers(env.envs[0])]
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper | vector.VectorWrapper) else [env]


def _values(value: Any, depth: int) -> Iterator[Any]:
    """The numbers and texts in a value, in a form that compares."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        flat = np.asarray(value).flat
        yield from np.nan_to_num(flat[:: max(1, len(flat) // ITEMS) | 1]).tolist()
    elif isinstance(value, int | float | str):
        yield value if value == value else "nan"
    elif depth and not callable(value):
        inside = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", ())
        for item in islice(inside.values() if isinstance(inside, dict) else inside, ITEMS):
            yield from _values(item, depth - 1)
