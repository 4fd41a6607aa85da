"""The learner's cache of frames, as plain rows."""

import os
import tempfile
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rainbowx_core.errors import RainbowxError
from rainbowx_core.machine import available_memory
from rainbowx_core.sizing import GPU_SHARE

Warn = Callable[[str], object]


def allocate(rows: int, row_bytes: int, device: torch.device, warn: Warn) -> Tensor:
    """On `device` if it fits, else in host memory, else in a temporary file: a cache that grows must not end a run."""
    nbytes = rows * row_bytes
    if device.type == "cuda":
        torch.cuda.empty_cache()
        if nbytes <= GPU_SHARE * torch.cuda.mem_get_info(device)[0]:
            return torch.empty(rows, row_bytes, dtype=torch.uint8, device=device)
        warn(f"The learner's {nbytes / 1e9:.1f} GB of frames do not fit the GPU, so they are gathered on the host.")
    if nbytes <= available_memory():
        # NumPy asks for huge pages, which are much quicker to fill for the first time and to gather from.
        return torch.from_numpy(np.empty((rows, row_bytes), np.uint8))
    folder = os.environ.get("TMPDIR", "/var/tmp")  # /tmp is often memory itself
    shortage = f"The learner's {nbytes / 1e9:.1f} GB of frames do not fit in memory"
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, nbytes)  # so that a full disk shows now, and not as a crash
            mapped = np.memmap(file, np.uint8, "r+", shape=(rows, row_bytes))
    except OSError as error:
        raise RainbowxError(f"{shortage}, nor in {folder}: {error.strerror}. Lower replay.capacity.") from error
    warn(f"{shortage}, so they are kept in a file in {folder}, which is slower.")
    return torch.from_numpy(mapped)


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
            self._grow(int(needed * 1.25), oldest)
        self._write(start, frames)
        self.cursor = start + len(frames)

    def locate(self, addresses: np.ndarray) -> Tensor:
        """What `gather` takes. It holds until the next `add`."""
        return torch.from_numpy(addresses % len(self.rows)).to(self.rows.device)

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

    def _grow(self, rows: int, address: int) -> None:
        old = self.rows
        self.rows = allocate(rows, old.shape[1], old.device, self.warn)
        while address < self.cursor:
            piece = old[address % len(old) :][: self.cursor - address]
            self._write(address, piece)
            address += len(piece)
