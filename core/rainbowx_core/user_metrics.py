"""The user's own numbers: those in an episode's last `info`, and those that their loss reports."""

import statistics
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

MOST_NAMES = 32  # of each kind, besides SUCCESS
LONGEST_NAME = 200
RECENT_EPISODES = 100
SUCCESS = "is_success"

# In a row of metrics, a name follows one of these.
TRAINING, EVALUATION, LOSS = PREFIXES = ("info/", "eval_info/", "loss/")

Numbers = dict[str, float]


def numbers_in(info: Mapping[Any, Any]) -> Numbers:
    """Its finite numbers and truth values. It stops at one name too many, so that the excess can be told."""
    found: Numbers = {}
    for name in (SUCCESS, *info) if SUCCESS in info else info:
        if isinstance(name, str) and (value := _number(info[name])) is not None:
            found[name[:LONGEST_NAME].encode("utf-8", "replace").decode()] = value
            if len(found) > MOST_NAMES + 1:
                break
    return found


def _number(value: Any) -> float | None:
    if not isinstance(value, int | float | np.generic) and getattr(value, "shape", None) not in ((), (1,)):
        return None
    value = value.item() if hasattr(value, "item") else value
    return float(value) if isinstance(value, int | float) and abs(value) < 1e38 else None  # NaN fails that too


def of_kind(row: Mapping[str, Any], prefix: str) -> Numbers:
    return {name.removeprefix(prefix): value for name, value in row.items() if name.startswith(prefix)}


def prefixed(numbers: Numbers, prefix: str) -> Numbers:
    return {prefix + name: value for name, value in numbers.items()}


class Means:
    """Of each name, over the latest `window` episodes that gave it. The first names to come are the ones kept."""

    def __init__(self, window: int | None = None, names: Iterable[str] = ()) -> None:
        self.window = window
        self.left_out: str | None = None  # a name that found no room
        self._values: dict[str, deque[float]] = {name: deque(maxlen=window) for name in names}

    def add(self, numbers: Numbers) -> None:
        for name, value in numbers.items():
            if name not in self._values:
                if name != SUCCESS and len(self._values.keys() - {SUCCESS}) >= MOST_NAMES:
                    self.left_out = name
                    continue
                self._values[name] = deque(maxlen=self.window)
            self._values[name].append(value)

    def means(self) -> Numbers:
        names = sorted(self._values, key=lambda name: name != SUCCESS)
        return {name: statistics.fmean(self._values[name]) for name in names if self._values[name]}
