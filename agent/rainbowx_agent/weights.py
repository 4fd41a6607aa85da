"""Tensors as the bytes of a safetensors file, for broadcasts and checkpoints alike.

Each file names its own format, because a resumed run's folder may still hold weights from before the resume.
"""

import math
import re

import safetensors.torch
import torch
from torch import Tensor

from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import FORMAT
from rainbowx_core.settings import AgentSettings


def encode(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Refuses what is not finite."""
    copies = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, tensor in tensors.items()
    }
    for name, tensor in copies.items():
        if tensor.is_floating_point() and tensor.numel() and not all(map(math.isfinite, tensor.aminmax())):
            raise RainbowxError(f"Training diverged: {name} is not finite. Try a lower learner.learning_rate.")
    return safetensors.torch.save(copies | {"format": torch.tensor(FORMAT)}, metadata)


def decode(data: bytes, agent: AgentSettings) -> dict[str, Tensor]:
    """Under today's names, whichever release wrote them."""
    tensors = safetensors.torch.load(data)
    return tensors if tensors.pop("format", None) is not None else _from_format_1(tensors, agent)


def evaluated_part(checkpoint: dict[str, Tensor]) -> dict[str, Tensor]:
    """Of a checkpoint's networks, the one that evaluations play."""
    prefix = "average." if any(name.startswith("average.") for name in checkpoint) else "online."
    return {name.removeprefix(prefix): tensor for name, tensor in checkpoint.items() if name.startswith(prefix)}


def _from_format_1(tensors: dict[str, Tensor], agent: AgentSettings) -> dict[str, Tensor]:
    """There `head` was the dense layers, and the network itself held a support and a prior whatever its head."""
    moved = {"head": "dense"} | {name: f"head.{name}" for name in ("embedding", "fitted", "reward_unit")}
    if agent.head == "categorical":
        moved |= {"support": "head.support", "prior": "head.prior"}
    else:
        moved |= {"support": "head.atom_weights", "prior": ""}
    renamed = {}
    for name, tensor in tensors.items():
        _, owner, part, rest = re.split(r"^(online\.|target\.|adam\.\w+\.|)(\w+)", name)
        if new_part := moved.get(part, part):
            renamed[owner + new_part + rest] = tensor
    return renamed
