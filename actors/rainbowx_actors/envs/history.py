"""What an environment and its wrappers carry from one episode to the next, and what they do to its rewards."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from rainbowx_agent.process_state import seed_globals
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
)


class Look(NamedTuple):
    """A wrapper, or the environment inside them all, just after a reset."""

    env: gymnasium.Env
    observation: list[Any]
    state: list[Any]


def start_afresh(env: gymnasium.Env) -> list[Look]:
    """Reset with the same seeds as every time. The innermost layer comes first."""
    layers: list[Look] = []

    def watch(layer: Any, stack: ExitStack) -> None:
        reset = layer.reset

        def reset_and_look(*arguments: Any, **options: Any) -> Any:
            result = reset(*arguments, **options)
            own = {name: value for name, value in vars(layer).items() if name != "env"}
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

    seed_globals(np.random.default_rng(0))
    with ExitStack() as stack:
        for layer in _layers(env):
            watch(layer, stack)
        env.reset(seed=0)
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
        scales_rewards = isinstance(a.env, wrappers.NormalizeReward) and a.env.update_running_mean
        if scales_rewards or (inner_same and moved and a.observation != b.observation):
            raise RainbowxError(
                f"The wrapper {type(a.env).__name__} keeps running statistics. Each copy of the environment would "
                "have its own, and a saved policy none. Leave it out: rainbowx scales observations and rewards "
                "itself, and saves that with the weights."
            )
        inner_same = a.observation == b.observation


def reward_wrappers(env: gymnasium.Env) -> tuple[str, ...]:
    """The names of the wrappers that are not known to pass rewards on unchanged."""
    harmless = {kind.step for kind in _KEEP_REWARDS}
    return tuple(type(layer).__name__ for layer in _layers(env)[:-1] if type(layer).step not in harmless)


def _layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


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
