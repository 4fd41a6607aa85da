"""A checkpoint: both networks, the optimiser and the counters, as one safetensors file."""

from collections.abc import Callable
from typing import Protocol

import torch

from rainbowx_agent import weights
from rainbowx_core.errors import RainbowxError
from rainbowx_learner.update import Update


class CheckpointStore(Protocol):
    """Where checkpoints go. A RunFolder is one."""

    def write_checkpoint(self, data: bytes) -> None: ...

    def read_checkpoint(self, warn: Callable[[str], object]) -> bytes: ...


def dump(update: Update, updates: int, env_steps: int) -> bytes:
    return weights.encode(update.state() | {"updates": torch.tensor(updates), "env_steps": torch.tensor(env_steps)})


def restore(update: Update, data: bytes) -> tuple[int, int]:
    """Onto whichever device `update` is on. Returns the updates and the environment steps."""
    tensors = weights.decode(data, update.settings.agent)
    for name, tensor in update.state().items():
        if name not in tensors or tensors[name].shape != tensor.shape:
            raise RainbowxError(f"The checkpoint does not fit the network that the settings describe: see {name}.")
    update.load_state(tensors)
    return int(tensors["updates"]), int(tensors["env_steps"])
