"""The learner's cache of decoded frames."""

import numpy as np
import torch
import zstandard
from torch import Tensor

from rainbowx_core.errors import RainbowxError
from rainbowx_core.machine import available_memory
from rainbowx_core.messages import Frames
from rainbowx_core.sizing import GPU_SHARE


class FrameRing:
    """Holds the frame at address `a` in row `a % rows`: on `device` if that fits, and otherwise in host memory.

    It grows when the replay holds more frames than planned, as when many episodes are truncated.
    """

    def __init__(self, rows: int, frame_bytes: int, device: torch.device) -> None:
        self.device = device
        self.frame_bytes = frame_bytes
        self.frames = self._allocate(rows)
        self.cursor = 0  # the address after the newest frame
        self._decompressor = zstandard.ZstdDecompressor()

    def add(self, block: Frames, oldest: int) -> Tensor:
        """Decode a block, keeping every frame from address `oldest` on. Returns its frames."""
        needed = block.start + block.count - oldest
        if needed > len(self.frames):
            self._grow(int(needed * 1.25), oldest)
        first = block.start % len(self.frames)
        target = self.frames[first : first + block.count]
        in_place = target.is_cpu and len(target) == block.count
        decoded = target if in_place else torch.empty(block.count, self.frame_bytes, dtype=torch.uint8)
        with self._decompressor.stream_reader(block.data) as reader:
            if reader.readinto(decoded.numpy()) != decoded.numel():
                raise RainbowxError("A block holds fewer frames than it claims.")
        if not in_place:
            self._write(block.start, decoded)
        self.cursor = block.start + block.count
        return decoded

    def gather(self, rows: Tensor, out: Tensor) -> None:
        """Copy frames into `out`, which is [len(rows), frame_bytes] on the learner's device."""
        # Eight bytes to an element, so that a GPU needs an eighth of the threads.
        frames, out = self.frames.view(torch.int64), out.view(torch.int64)
        if frames.device == out.device:
            torch.index_select(frames, 0, rows, out=out)
        else:
            out.copy_(frames.index_select(0, rows))

    def _allocate(self, rows: int) -> Tensor:
        nbytes = rows * self.frame_bytes
        on_card = self.device.type == "cuda" and nbytes <= GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]
        if not on_card and nbytes > available_memory():
            raise RainbowxError(
                f"The learner needs {nbytes / 1e9:.1f} GB of memory for the replay's frames, "
                f"and {available_memory() / 1e9:.1f} GB is available. Lower replay.capacity."
            )
        if on_card:
            return torch.empty(rows, self.frame_bytes, dtype=torch.uint8, device=self.device)
        # NumPy asks for huge pages, which are much quicker to fill for the first time and to gather from.
        return torch.from_numpy(np.empty((rows, self.frame_bytes), np.uint8))

    def _write(self, address: int, frames: Tensor) -> None:
        first = address % len(self.frames)
        head = min(len(frames), len(self.frames) - first)
        self.frames[first : first + head] = frames[:head]
        self.frames[: len(frames) - head] = frames[head:]

    def _grow(self, rows: int, address: int) -> None:
        old, self.frames = self.frames, self._allocate(rows)
        while address < self.cursor:
            piece = old[address % len(old) :][: self.cursor - address]
            self._write(address, piece)
            address += len(piece)
