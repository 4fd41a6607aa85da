"""The learner's cache of large images, in which a piece that repeats is kept once. It is exact.

A frame is cut into tiles of consecutive bytes. A page holds up to 65,536 distinct tiles, for a run of frames.
A frame's row in the ring is then a 16-bit code for each tile, and the number of its page.
"""

from collections import deque
from typing import Any

import numpy as np
import torch
from numba.core.types import ExternalFunction, int32, intp, voidptr
from torch import Tensor
from torch.nn.functional import pad

from rainbowx_agent.devices import upload
from rainbowx_agent.kernels import run_by_rows
from rainbowx_core.jit import compiled
from rainbowx_core.machine import available_memory
from rainbowx_core.sizing import PAGE_TILES, TILE_BYTES, code_bytes, most_pages
from rainbowx_learner.cache.frame_ring import FrameRing
from rainbowx_learner.cache.memory import Warn, allocate, on_host

WORDS = TILE_BYTES // 4
PAGE_BYTES = PAGE_TILES * TILE_BYTES
SLOTS = 4 * PAGE_TILES
_MIXERS = np.random.default_rng(0).integers(2**63, size=WORDS) | 1


class TileRing(FrameRing):
    def __init__(self, rows: int, row_bytes: int, pages: int, device: torch.device, warn: Warn) -> None:
        super().__init__(rows, code_bytes(row_bytes), device, warn)
        self.tiles = row_bytes // TILE_BYTES  # in a frame
        if not self.rows.is_cuda:  # host memory costs nothing until it is written to, and freed pages are used first
            pages = max(pages, min(most_pages(rows, row_bytes), available_memory() // 2 // PAGE_BYTES))
        self.pages = allocate(pages, PAGE_BYTES, self.rows.device, warn)
        self._open = np.empty((PAGE_TILES, WORDS), np.uint32)  # the newest page's tiles
        self._table = np.empty(SLOTS, np.int32)  # a hash table of their codes
        self.clear()

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._pages_touched * PAGE_BYTES

    def clear(self) -> None:
        super().clear()
        self._live: deque[list[int]] = deque()  # pages, oldest first, each with the address after its last frame
        self._free: list[int] = []
        self._pages_touched = 0
        self._filled = PAGE_TILES  # tiles in the newest page

    def add(self, start: int, frames: Tensor, oldest: int) -> None:
        if padding := self.tiles * TILE_BYTES - frames.shape[1]:
            frames = pad(frames, (0, padding))
        tiles = frames.numpy().view(np.uint32).reshape(len(frames), self.tiles, WORDS)
        rows, done = np.zeros((len(frames), self.rows.shape[1] // 2), np.uint16), 0
        while done < len(frames):
            if self._filled + self.tiles > PAGE_TILES:
                self._open_page(oldest)
            page, before = self._live[-1][0], self._filled
            count, self._filled = _encode(tiles[done:], rows[done:], self._open, self._table, before)
            new = torch.from_numpy(self._open[before : self._filled].view(np.uint8).ravel())
            self.pages[page, before * TILE_BYTES : self._filled * TILE_BYTES] = upload(new, self.pages.device)
            rows.view(np.int32)[done : done + count, -1] = page
            done += count
            self._live[-1][1] = start + done
        super().add(start, torch.from_numpy(rows.view(np.uint8)), oldest)
        if self.rows.device != self.pages.device:  # one of them has outgrown the card
            self.rows, self.pages = on_host(self.rows, self.warn), on_host(self.pages, self.warn)

    def gather(self, places: Tensor, out: Tensor) -> None:
        if self.pages.is_cuda:
            return decode(self.rows[places], self.pages, out)
        host = out if out.is_cpu else torch.empty_like(out, device="cpu")
        run_by_rows(_decode, [host, places], self.rows.view(torch.uint16), self.pages)
        out.copy_(host)

    def _open_page(self, oldest: int) -> None:
        while self._live and self._live[0][1] <= oldest:
            self._free.append(self._live.popleft()[0])
        if not self._free:
            if self._pages_touched == len(self.pages):  # frames repeat less than was planned for
                device = self.pages.device
                self.pages = old = on_host(self.pages, self.warn)
                self.pages = allocate(len(old) * 3 // 2, PAGE_BYTES, device, self.warn, fewest=len(old) + 1)
                self.pages[: len(old)] = old
            self._free.append(self._pages_touched)
            self._pages_touched += 1
        self._live.append([self._free.pop(), 0])
        self._table.fill(-1)
        self._filled = 0


def decode(rows: Tensor, pages: Tensor, out: Tensor) -> None:
    """For a GPU. On a CPU, `_decode` does the same many times faster."""
    codes = rows.view(torch.int16)[:, : out.shape[1] // TILE_BYTES].long() & 0xFFFF
    codes.add_(rows.view(torch.int32)[:, -1:], alpha=PAGE_TILES)
    tiles, out = (tensor.view(torch.int32).view(-1, WORDS) for tensor in (pages, out))
    torch.index_select(tiles, 0, codes.flatten(), out=out)


# With a constant size, the compiler turns each of these into a few vector instructions.
_copy: Any = ExternalFunction("memcpy", voidptr(voidptr, voidptr, intp))
_differ: Any = ExternalFunction("memcmp", int32(voidptr, voidptr, intp))


@compiled("void(u1[:, ::1], i8[::1], u2[:, ::1], u1[:, ::1])", nogil=True)
def _decode(out: np.ndarray, places: np.ndarray, rows: np.ndarray, pages: np.ndarray) -> None:
    target = intp(out.ctypes.data)
    for place in places:
        row = rows[place]
        page = intp(pages.ctypes.data) + min(row[-2] + (intp(row[-1]) << 16), len(pages) - 1) * PAGE_BYTES
        for tile in range(out.shape[1] // TILE_BYTES):
            _copy(target, page + intp(row[tile]) * TILE_BYTES, TILE_BYTES)
            target += TILE_BYTES


@compiled("UniTuple(i8, 2)(u4[:, :, ::1], u2[:, ::1], u4[:, ::1], i4[::1], i8)", nogil=True)
def _encode(frames: np.ndarray, rows: np.ndarray, page: np.ndarray, table: np.ndarray, filled: int) -> tuple[int, int]:
    """As many frames as surely fit the page. Returns how many, and the tiles that the page then holds."""
    tiles, stored = frames.shape[1], intp(page.ctypes.data)
    for frame in range(len(frames)):
        if filled + tiles > PAGE_TILES:
            return frame, filled
        for tile in range(tiles):
            address = intp(frames.ctypes.data) + (frame * tiles + tile) * TILE_BYTES
            if frame and not _differ(address, address - tiles * TILE_BYTES, TILE_BYTES):  # as most do
                rows[frame, tile] = rows[frame - 1, tile]
                continue
            mixed = 0
            for word in range(WORDS):
                mixed += frames[frame, tile, word] * _MIXERS[word]
            slot = (mixed >> 40) % SLOTS
            while table[slot] >= 0 and _differ(address, stored + table[slot] * TILE_BYTES, TILE_BYTES):
                slot = (slot + 1) % SLOTS
            if table[slot] < 0:
                table[slot] = filled
                _copy(stored + filled * TILE_BYTES, address, TILE_BYTES)
                filled += 1
            rows[frame, tile] = table[slot]
    return len(frames), filled
