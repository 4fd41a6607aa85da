"""From stored observations to float inputs of about unit size. The statistics are buffers, so they travel with
the weights into every actor, checkpoint and export.

Each module takes one leaf as [batch, stack, *shape] in its own dtype.
"""

import torch
from torch import Tensor

from rainbowx_agent.inputs.images import Coded, Image, RobustImage
from rainbowx_agent.inputs.vectors import Input, OneHot, Robust, Standardised
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Leaf, Spec

LARGEST_SIDE = 100  # pixels that the built-in convolutions are given


def split_leaves(spec: Spec, frames: Tensor) -> list[Tensor]:
    """Typed views [..., *leaf.shape] of uint8 frames [..., frame_bytes]."""
    return [
        frames[..., offset : offset + leaf.nbytes]
        .view(getattr(torch, leaf.dtype))
        .reshape(frames.shape[:-1] + leaf.shape)
        for leaf, offset in zip(spec.leaves, spec.offsets, strict=False)
    ]


def make_input(leaf: Leaf, settings: Settings) -> Input:
    stack, normalize, agent = settings.env.frame_stack, settings.env.normalize, settings.agent
    robust = normalize and settings.env.statistics == "robust" and leaf.dtype != "bool"
    if settings.env.code_bits and leaf.is_byte_grid:
        return Coded(leaf, settings.env.code_bits, lambda spelt_out: make_input(spelt_out, settings))
    if leaf.kind == "category":
        return OneHot(leaf, stack)
    if leaf.kind != "image":
        return Robust(leaf, stack) if robust else Standardised(leaf, stack, normalize)
    shrinks = leaf.is_large_image and not (agent.linear or agent.torso)
    side = LARGEST_SIDE // (2 if agent.halves_images else 1) if shrinks else None
    is_picture = leaf.is_large_image and leaf.dtype == "uint8"  # bytes hold no outliers, and speed matters most here
    return RobustImage(leaf, stack, side) if robust and not is_picture else Image(leaf, stack, normalize, side)
