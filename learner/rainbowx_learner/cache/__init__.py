"""The learner's copy of the replay's frames."""

import torch

from rainbowx_core import sizing
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec
from rainbowx_learner.cache.frame_ring import FrameRing
from rainbowx_learner.cache.memory import Warn, place


def make_cache(settings: Settings, spec: Spec, atari: bool, device: torch.device, warn: Warn) -> FrameRing:
    """At the size that the launcher planned for, and wholly on the card or wholly off it."""
    frames, row = sizing.ring_frames(settings), sizing.row_bytes(spec)
    device = place(sizing.cache_bytes(settings, spec, atari), device, warn)
    if not sizing.is_tiled(spec):
        return FrameRing(frames, row, device, warn)
    from rainbowx_learner.cache.tile_ring import TileRing  # numba takes half a second to load

    return TileRing(frames, row, sizing.planned_pages(frames, row, atari), device, warn)
