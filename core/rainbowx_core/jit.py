"""Compiles a function with numba, when its module is imported."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(signature: str | list[str], **options: Any) -> Callable[[Callable], Any]:
    """The machine code is kept on disk, unless the install and the home are both read-only, or full."""

    def decorate(function: Callable) -> Any:
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except RuntimeError, OSError:
            return numba.njit(signature, **options)(function)

    return decorate
