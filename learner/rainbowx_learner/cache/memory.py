"""Where the cache's rows lie: on the card, in host memory, or in a file. A cache that grows must not end a run."""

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

HOST = torch.device("cpu")


def place(nbytes: int, device: torch.device, warn: Warn) -> torch.device:
    """`device` if it has room, and otherwise the host."""
    if device.type == "cuda" and nbytes > _room(device):
        warn(f"The learner's {nbytes / 1e9:.1f} GB of frames do not fit the GPU, so they are gathered on the host.")
        return HOST
    return device


def allocate(rows: int, row_bytes: int, device: torch.device, warn: Warn, fewest: int | None = None) -> Tensor:
    """A card that has room for the `fewest` rows gives as many as it can."""
    fewest = fewest or rows
    if place(fewest * row_bytes, device, warn).type != "cuda":
        return _allocate_on_host(rows, row_bytes, warn)
    rows = max(fewest, min(rows, _room(device) // row_bytes))
    return torch.empty(rows, row_bytes, dtype=torch.uint8, device=device)


def on_host(rows: Tensor, warn: Warn) -> Tensor:
    """Rows wait here while their place on the card is enlarged, so that the card never holds both."""
    return _allocate_on_host(len(rows), rows.shape[1], warn).copy_(rows) if rows.is_cuda else rows


def _room(device: torch.device) -> int:
    torch.cuda.empty_cache()
    return int(GPU_SHARE * torch.cuda.mem_get_info(device)[0])


def _allocate_on_host(rows: int, row_bytes: int, warn: Warn) -> Tensor:
    nbytes = rows * row_bytes
    if nbytes <= available_memory():
        # NumPy asks for huge pages, which are much quicker to fill for the first time and to gather from.
        return torch.from_numpy(np.empty((rows, row_bytes), np.uint8))
    folder = os.environ.get("TMPDIR", "/var/tmp")  # /tmp is often memory itself
    shortage = f"The learner's {nbytes / 1e9:.1f} GB of frames do not fit in memory"
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            zeros = memoryview(bytes(2**24))
            for start in range(0, nbytes, len(zeros)):  # so that a full disk shows now, and not as a crash
                file.write(zeros[: nbytes - start])
            file.flush()
            mapped = np.memmap(file, np.uint8, "r+", shape=(rows, row_bytes))
    except OSError as error:
        raise RainbowxError(f"{shortage}, nor in {folder}: {error.strerror}. Lower replay.capacity.") from error
    warn(f"{shortage}, so they are kept in a file in {folder}, which is slower.")
    return torch.from_numpy(mapped)
