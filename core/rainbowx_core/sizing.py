"""How much memory a replay takes."""

import math

from rainbowx_core.messages import TRANSITION
from rainbowx_core.settings import Settings

GPU_SHARE = 0.7  # of a card's free memory that the frame ring may take
MAX_BLOCK_BYTES = 250_000_000  # before compression


def block_frames(settings: Settings) -> int:
    """Frames in a block, with its history and look-ahead. Each truncated episode adds one."""
    return settings.actor.envs * (settings.env.frame_stack - 1 + settings.actor.block_steps + settings.agent.n_step)


def ring_frames(settings: Settings) -> int:
    """Frames in a full replay, with room for an episode truncated every 100 steps."""
    blocks = math.ceil(settings.replay.capacity / settings.actor.block_size) + 1
    return math.ceil(blocks * block_frames(settings) * 1.01)


def service_bytes(settings: Settings, compressed_frame_bytes: float) -> float:
    tree_bytes = 10
    return ring_frames(settings) * compressed_frame_bytes + settings.replay.capacity * (
        TRANSITION.itemsize + tree_bytes
    )
