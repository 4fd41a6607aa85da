"""What a process shares between all of its code: the global random generators, and torch's modes.

torch is touched only once something else has imported it.
"""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_ONE_OWNER = threading.RLock()


def seed_globals(rng: np.random.Generator) -> None:
    """For environments that draw from the global generators."""
    python, numpy, other = rng.integers(2**32, size=3).tolist()
    random.seed(python)
    np.random.seed(numpy)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(other)


class OwnGenerators:
    """Inside it the global generators are this object's own, so its user neither feels nor disturbs anyone else.

    One thread at a time is inside any of them, so stay for short spells.
    """

    def __init__(self) -> None:
        self._waiting: list[Any] | None = None  # the states of whoever is not using the generators

    def __enter__(self) -> None:
        _ONE_OWNER.acquire()
        self._swap()

    def __exit__(self, *error: object) -> None:
        self._swap()
        _ONE_OWNER.release()

    def _swap(self) -> None:
        owners: list[Any] = [(random.getstate, random.setstate), (np.random.get_state, np.random.set_state)]
        if torch := sys.modules.get("torch"):
            owners.append((torch.get_rng_state, torch.set_rng_state))
        states, self._waiting = self._waiting, [get() for get, _ in owners]
        for (_, restore), state in zip(owners, states or (), strict=False):
            restore(state)


@contextmanager
def plain_torch(gradients: bool = False) -> Iterator[None]:
    """torch as it is on import, whatever the caller or an environment's module has set. It also decorates."""
    import torch

    with ExitStack() as stack:
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        if torch._C._len_torch_function_stack() and torch.get_default_device().type != "cpu":  # the first is quicker
            stack.enter_context(torch.device("cpu"))
        if torch.is_autocast_enabled("cpu"):
            stack.enter_context(torch.autocast("cpu", enabled=False))
        if gradients:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
        yield
