"""Checks what an environment's `reset` and `step` return, and names the field at fault."""

import reprlib
from contextlib import suppress
from typing import Any

import numpy as np

from rainbowx_core.errors import RainbowxError

MAX_REWARD = 1e30  # sums of these still fit in float32

_NUMBERS = {float, int, np.float64, np.float32, np.int64}
_TRUTH_VALUES = {bool, np.bool_}


def read_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    _require_fields(result, "reset", ("observation", "info"))
    return result


def read_step(result: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    _require_fields(result, "step", ("observation", "reward", "terminated", "truncated", "info"))
    observation, reward, terminated, truncated, info = result
    if type(reward) not in _NUMBERS:
        reward = _one_number(reward, "reward")
    _require_sound(reward)
    if type(terminated) not in _TRUTH_VALUES or type(truncated) not in _TRUTH_VALUES:
        terminated, truncated = _truth_value(terminated, "terminated"), _truth_value(truncated, "truncated")
    return observation, reward, terminated, truncated, info


def read_pool_step(result: Any, count: int) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
    """Of a vector environment."""
    _require_fields(result, "step", ("observations", "rewards", "terminations", "truncations", "infos"))
    observations, *columns, info = result
    rewards, terminated, truncated = arrays = [np.asarray(column) for column in columns]
    for name, array in zip(("rewards", "terminations", "truncations"), arrays, strict=True):
        if array.shape != (count,) or array.dtype.kind not in "biuf":
            raise _refusal("step", name, array, f"{count} numbers, one for each copy")
    rewards = rewards.astype(np.float64)
    _require_sound(float(rewards[np.abs(rewards).argmax()]))
    return observations, rewards, terminated.astype(bool), truncated.astype(bool), info


def _require_sound(reward: float) -> None:
    if not abs(reward) < MAX_REWARD:
        raise RainbowxError(f"The environment returned a reward of {'NaN' if reward != reward else reward}.")


def _require_fields(result: Any, method: str, fields: tuple[str, ...]) -> None:
    if not (isinstance(result, tuple | list) and len(result) == len(fields)):
        raise RainbowxError(f"The environment's {method}() must return ({', '.join(fields)}), as Gymnasium defines it.")
    if not isinstance(result[-1], dict):
        raise _refusal(method, "info", result[-1], "a dictionary")


def _one_number(value: Any, field: str, wanted: str = "one number") -> float:
    """An array or a tensor with one element will do."""
    with suppress(TypeError, ValueError, RuntimeError):
        number = value.item() if hasattr(value, "item") else value
        if not isinstance(number, str | bytes):
            return float(number)
    raise _refusal("step", field, value, wanted)


def _truth_value(value: Any, field: str) -> bool:
    number = _one_number(value, field, "True or False")
    if number not in (0, 1):
        raise _refusal("step", field, value, "True or False")
    return bool(number)


def _refusal(method: str, field: str, value: Any, wanted: str) -> RainbowxError:
    return RainbowxError(f"The environment's {method}() gave {reprlib.repr(value)} as {field}, which must be {wanted}.")
