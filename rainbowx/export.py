"""Writes a run's policy as one ONNX file, preprocessing included."""

import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from rainbowx.policy import load
from rainbowx.saved import Which
from rainbowx_agent.acting import ActingPolicy
from rainbowx_agent.process_state import plain_torch
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.run_folder import write_atomically
from rainbowx_core.spec import MASK


class _QValues(nn.Module):
    def __init__(self, acting: ActingPolicy) -> None:
        super().__init__()
        self.acting = acting
        self.network = acting.network  # so that the exporter finds its weights

    def forward(self, leaves: list[Tensor], action_mask: Tensor | None = None) -> Tensor:
        stacks = [leaf if self.acting.frame_stack > 1 else leaf[:, None] for leaf in leaves]
        spec = self.acting.spec
        if spec.mask_source == "observation":
            action_mask = stacks[[leaf.path for leaf in spec.leaves].index((MASK,))].flatten(1)[:, -spec.actions :]
        return self.acting.evaluate(stacks, None if action_mask is None else action_mask != 0)[1]


@plain_torch()
def export_onnx(folder: str | os.PathLike[str], path: str | os.PathLike[str], weights: Which = "best") -> list[str]:
    """Returns the names of the model's inputs. Its output is `q_values`."""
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
    batch = {0: torch.export.Dim("batch")}

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), blame("Exporting the network"):
        program = torch.onnx.export(
            _QValues(acting).eval(),
            (leaves, mask),
            input_names=names,
            output_names=["q_values"],
            dynamic_shapes=([batch] * len(leaves), batch if takes_mask else None),
            dynamo=True,
            verbose=False,
        )
    assert program
    model = program.model_proto
    model.metadata_props.add(key="action_start", value=str(spec.action_start))
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    write_atomically(Path(path), model.SerializeToString())
    return names
