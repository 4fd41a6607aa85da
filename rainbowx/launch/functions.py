"""What a caller in Python gives as objects. All else is found by the names in the settings."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Functions(NamedTuple):
    env: Callable | None = None
    eval_env: Callable | None = None
    callbacks: Sequence[Callable | str] | None = None


NO_FUNCTIONS = Functions()
