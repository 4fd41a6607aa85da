"""A checkpoint: the networks, the optimiser and the counters, as one safetensors file."""

import torch

from rainbowx_agent import weights
from rainbowx_core.errors import RainbowxError
from rainbowx_core.weights_files import describe_network
from rainbowx_learner.update import Update


def dump(update: Update, updates: int, env_steps: int) -> bytes:
    """Refuses weights that could not be broadcast, since no run could go on from them."""
    update.online.pack()
    counters = {"updates": torch.tensor(updates), "env_steps": torch.tensor(env_steps)}
    return weights.encode(update.state() | counters, describe_network(update.settings, update.spec))


def restore(update: Update, data: bytes) -> tuple[int, int]:
    """Onto whichever device `update` is on. Returns the updates and the environment steps."""
    tensors = weights.decode(data, update.settings.agent)
    # A resume may begin to average the weights.
    tensors = {f"average.{name}": tensor for name, tensor in weights.evaluated_part(tensors).items()} | tensors
    for name, tensor in update.state().items():
        if name not in tensors or tensors[name].shape != tensor.shape:
            raise RainbowxError(f"The checkpoint does not fit the network that the settings describe: see {name}.")
    update.load_state(tensors)
    return int(tensors["updates"]), int(tensors["env_steps"])
