"""How much memory a replay takes."""

import math

from rainbowx_core.records import Records
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec

GPU_SHARE = 0.7  # of a card's free memory that the frame ring may take
MAX_BLOCK_BYTES = 250_000_000  # before compression
PAGE_BYTES = 64 * 2**20  # of decoded frames in one reply, or one block if that is larger

# The learner keeps large images as tiles. A third of an Atari row repeats more, for its code, than other sizes do.
TILE_BYTES = 28
PAGE_TILES = 2**16
USUAL_TILE_SHARE = 0.125  # of an Atari game's tiles that are distinct, with room to spare


def block_frames(settings: Settings) -> int:
    """Frames in a block, with its history and look-ahead. Each truncated episode adds one."""
    return settings.actor.envs * (settings.env.frame_stack - 1 + settings.actor.block_steps + settings.agent.n_step)


def ring_frames(settings: Settings) -> int:
    """Frames in a full replay, with room for an episode truncated every 100 steps."""
    blocks = math.ceil(settings.replay.capacity / settings.actor.block_size) + 1
    return math.ceil(blocks * block_frames(settings) * 1.01)


def is_tiled(spec: Spec) -> bool:
    return spec.has_large_image and spec.frame_bytes <= PAGE_TILES * TILE_BYTES // 8


def row_bytes(spec: Spec) -> int:
    """A frame as the learner gathers it: in whole tiles, and still a multiple of 8."""
    return math.ceil(spec.frame_bytes / (2 * TILE_BYTES)) * 2 * TILE_BYTES if is_tiled(spec) else spec.frame_bytes


def code_bytes(row: int) -> int:
    """Two for each tile of a row, and four for its page."""
    return 2 * (row // TILE_BYTES) + 4


def most_pages(frames: int, row: int) -> int:
    """If no tile ever repeats."""
    return frames // (PAGE_TILES * TILE_BYTES // row) + 2


def planned_pages(frames: int, row: int, atari: bool) -> int:
    """Only an Atari game's tiles are trusted to repeat."""
    return max(2, int(most_pages(frames, row) * (USUAL_TILE_SHARE if atari else 1)))


def cache_bytes(settings: Settings, spec: Spec, atari: bool) -> int:
    """The learner's frames. The launcher budgets for this, and the learner starts with it."""
    frames, row = ring_frames(settings), row_bytes(spec)
    if not is_tiled(spec):
        return frames * row
    return frames * code_bytes(row) + planned_pages(frames, row, atari) * PAGE_TILES * TILE_BYTES


def reply_bytes(settings: Settings, spec: Spec, compressed_frame_bytes: float) -> float:
    """The largest reply to a learner: a full page, and batches."""
    frames = max(block_frames(settings), min(PAGE_BYTES // spec.frame_bytes, ring_frames(settings)))
    items = settings.batch_items * settings.learner.batches_per_request
    return frames * compressed_frame_bytes + items * (Records(settings, spec).sampled.itemsize + 12)


def service_bytes(settings: Settings, spec: Spec, compressed_frame_bytes: float) -> float:
    step_bytes = Records(settings, spec).bytes_per_step + 10  # with its part of the tree
    return ring_frames(settings) * compressed_frame_bytes + settings.replay.capacity * step_bytes
