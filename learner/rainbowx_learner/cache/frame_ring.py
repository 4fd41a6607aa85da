"""The learner's cache of frames, as plain rows."""

import numpy as np
import torch
from torch import Tensor

from rainbowx_agent.devices import upload
from rainbowx_learner.cache.memory import Warn, allocate, on_host


class FrameRing:
    """Holds the frame at address `a` in row `a % rows`.

    It grows when the replay holds more frames than planned, as when many episodes are truncated.
    """

    def __init__(self, rows: int, row_bytes: int, device: torch.device, warn: Warn) -> None:
        self.warn = warn
        self.rows = allocate(rows, row_bytes, device, warn)
        self.cursor = 0  # the address after the newest frame

    @property
    def nbytes(self) -> int:
        """In use."""
        return self.rows[: self.cursor].numel()

    def clear(self) -> None:
        self.cursor = 0

    def add(self, start: int, frames: Tensor, oldest: int) -> None:
        """Store host `frames` from address `start`, keeping every frame from address `oldest` on."""
        needed = start + len(frames) - oldest
        if needed > len(self.rows):
            self._grow(needed, oldest)
        self._write(start, upload(frames, self.rows.device))
        self.cursor = start + len(frames)

    def locate(self, addresses: np.ndarray) -> Tensor:
        """What `gather` takes. It holds until the next `add`."""
        return upload(torch.from_numpy(addresses % len(self.rows)), self.rows.device)

    def gather(self, places: Tensor, out: Tensor) -> None:
        """Copy frames into `out`, which is [len(places), row_bytes] on the learner's device."""
        # Eight bytes to an element, so that a GPU needs an eighth of the threads.
        rows, out = self.rows.view(torch.int64), out.view(torch.int64)
        if rows.device == out.device:
            torch.index_select(rows, 0, places, out=out)
        else:
            out.copy_(rows.index_select(0, places))

    def _write(self, address: int, frames: Tensor) -> None:
        first = address % len(self.rows)
        head = min(len(frames), len(self.rows) - first)
        self.rows[first : first + head] = frames[:head]
        self.rows[: len(frames) - head] = frames[head:]

    def _grow(self, needed: int, address: int) -> None:
        device = self.rows.device
        self.rows = old = on_host(self.rows, self.warn)
        self.rows = allocate(int(needed * 1.25), old.shape[1], device, self.warn, fewest=needed)
        while address < self.cursor:
            piece = old[address % len(old) :][: self.cursor - address]
            self._write(address, piece)
            address += len(piece)
