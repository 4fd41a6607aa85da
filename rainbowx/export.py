"""Writes a run's policy as one ONNX file, preprocessing included."""

import json
import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rainbowx.policy import load
from rainbowx.saved import Which
from rainbowx_agent.acting import ActingPolicy
from rainbowx_agent.memory import Past
from rainbowx_agent.process_state import plain_torch
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.run_folder import write_atomically
from rainbowx_core.spec import MASK


class _QValues(nn.Module):
    def __init__(self, acting: ActingPolicy) -> None:
        super().__init__()
        self.acting = acting
        self.network = acting.network  # so that the exporter finds its weights

    def forward(self, leaves: list[Tensor], action_mask: Tensor | None, memory: list[Tensor]) -> list[Tensor]:
        stacks = [leaf if self.acting.frame_stack > 1 else leaf[:, None] for leaf in leaves]
        spec = self.acting.spec
        if spec.mask_source == "observation":
            action_mask = stacks[[leaf.path for leaf in spec.leaves].index((MASK,))].flatten(1)[:, -spec.actions :]
        legal = None if action_mask is None else action_mask != 0
        if not memory:
            return [self.acting.evaluate(stacks, legal)[1]]
        state, last_action, last_reward = memory
        begun = state[:, :1]  # so that an episode starts from zeros
        before = torch.cat([begun, last_reward[:, None], last_action.float() * begun], 1)
        _, q_values, after = self.acting.evaluate(stacks, legal, Past(before, state[:, 1:]))
        return [q_values, pad(after, (1, 0), value=1)]


@plain_torch()
def export_onnx(folder: str | os.PathLike[str], path: str | os.PathLike[str], weights: Which = "best") -> list[str]:
    """Returns the names of the model's inputs. Its outputs are `q_values`, and with memory `next_state`."""
    if not find_spec("onnxscript"):
        raise RainbowxError('Export needs an extra: pip install ".[onnx]"')
    acting = load(folder, weights).acting
    spec, stack = acting.spec, acting.frame_stack
    lead = (2, stack) if stack > 1 else (2,)
    leaves = [
        torch.zeros(*lead, *leaf.shape, dtype=getattr(torch, leaf.declared or leaf.dtype)) for leaf in spec.leaves
    ]
    takes_mask = spec.masked and spec.mask_source != "observation"
    mask = torch.ones(2, spec.actions, dtype=torch.int8) if takes_mask else None
    names = [leaf.name for leaf in spec.leaves] + ([MASK] if takes_mask else [])
    memory = {}
    if acting.network.memory:
        actions = torch.zeros(2, spec.branches.count, dtype=torch.int64)
        memory = {
            "state": torch.zeros(2, 1 + acting.layout.units),
            "last_action": actions,
            "last_reward": torch.zeros(2),
        }
    names += memory
    batch = {0: torch.export.Dim("batch")}

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), blame("Exporting the network"):
        program = torch.onnx.export(
            _QValues(acting).eval(),
            (leaves, mask, list(memory.values())),
            input_names=names,
            output_names=["q_values", "next_state"] if memory else ["q_values"],
            dynamic_shapes=([batch] * len(leaves), batch if takes_mask else None, [batch] * len(memory)),
            dynamo=True,
            verbose=False,
        )
    assert program
    model = program.model_proto
    if dimensions := spec.dimensions:
        values = [each.tolist() for each in np.split(dimensions.values, spec.branches.starts[1:])]
        model.metadata_props.add(key="action_values", value=json.dumps(values))
    else:
        model.metadata_props.add(key="action_start", value=str(spec.action_start))
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    write_atomically(Path(path), model.SerializeToString())
    return names
