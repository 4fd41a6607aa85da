"""The replay on disk: blocks appended as they arrive, and priorities saved now and then.

Blocks go into segment files, each record as length, CRC-32 and msgpack. A segment is deleted once all of it has
been evicted, so the disk holds at most about an eighth more than the replay.
"""

import os
import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Block
from rainbowx_core.run_folder import write_atomically
from rainbowx_replay.store import Store

_HEADER = struct.Struct("<QI")
SEGMENTS = 8  # to a full replay


class Counts(msgspec.Struct, frozen=True):
    env_steps: int = 0  # also names the block that brought the run to it
    episodes: int = 0


class _Entry(msgspec.Struct):
    counts: Counts
    frames: bytes
    frame_count: int
    transitions: bytes
    priorities: bytes
    chunks: bytes = b""
    sender: str = ""  # with `number`, joins chunks into sequences
    number: int = 0


_KEPT = _Entry.__struct_fields__[1:]  # of a block's fields


class _Priorities(msgspec.Struct):
    counts: Counts
    blocks: list[tuple[int, int]]  # each block's name, and how many of its last transitions have a mass here
    masses: bytes  # float32, oldest first


def _record(value: msgspec.Struct) -> bytes:
    data = msgspec.msgpack.encode(value)
    return _HEADER.pack(len(data), zlib.crc32(data)) + data


def _records(path: Path, warn: Callable[[str], object]) -> Iterator[memoryview]:
    data = memoryview(path.read_bytes())
    while data:
        length, checksum = _HEADER.unpack_from(data) if len(data) >= _HEADER.size else (0, 0)
        body = data[_HEADER.size :][:length]
        if not length or len(body) < length or zlib.crc32(body) != checksum:
            warn(f"{path} is cut short or damaged: its last {len(data):,} bytes are left out of the replay.")
            return
        yield body
        data = data[_HEADER.size + length :]


class Snapshot:
    def __init__(self, folder: Path, store: Store) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.store = store
        self._priorities = folder / "priorities"
        self._names: deque[int] = deque()  # of the store's blocks
        self._segments: deque[tuple[Path, int]] = deque()  # each with the store's key at its start
        self._appending = False  # a restored segment may end in a torn record, so it is never appended to
        self._unsynced: set[Path] = set()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def restore(self, warn: Callable[[str], object]) -> Counts:
        """Fill the empty store."""
        counts, saved = self._read_priorities(warn)
        for path in sorted(self.folder.glob("*.blocks")):
            self._segments.append((path, self.store.next_key))
            for record in _records(path, warn):
                entry = msgspec.msgpack.decode(record, type=_Entry)
                self.store.insert(Block(**{name: getattr(entry, name) for name in _KEPT}))
                self._note(entry.counts)
                if (masses := saved.get(entry.counts.env_steps)) is not None:
                    self.store.tree.set(self.store.newest_slots(len(masses)), masses)
                if entry.counts.env_steps > counts.env_steps:
                    counts = entry.counts
            if self.store.next_key == self._segments[-1][1]:  # it holds nothing, and its name may come up again
                self._segments.pop()[0].unlink()
        return counts

    def append(self, block: Block, counts: Counts) -> None:
        """Call after the store has taken the block. A killed process loses nothing that this has returned from."""
        store = self.store
        if not self._appending or store.next_key - self._segments[-1][1] > store.capacity / SEGMENTS:
            first_key = store.next_key - len(block.priorities) // 4
            self._segments.append((self.folder / f"{counts.env_steps:015d}.blocks", first_key))
        path = self._segments[-1][0]
        try:
            with path.open("ab" if self._appending else "wb") as file:
                file.write(_record(_Entry(counts, *(getattr(block, name) for name in _KEPT))))
        except OSError as error:
            raise RainbowxError(f"Could not write {path}: {error.strerror}. The snapshot so far is intact.") from error
        self._appending = True
        self._unsynced.add(path)
        self._note(counts)
        while len(self._segments) > 1 and self._segments[1][1] <= store.next_key - store.capacity:
            self._segments.popleft()[0].unlink(missing_ok=True)

    def save_priorities(self, counts: Counts) -> None:
        """The disk is waited for in the background. Its errors surface at the next call, or in `wait`."""
        self.wait()
        store = self.store
        sizes = np.diff([store.oldest_key, *(end for end, _ in store.blocks)]).tolist()
        masses = np.roll(store.tree.masses[: len(store)].astype(np.float32), -store.next_key)
        state = _Priorities(counts, list(zip(self._names, sizes, strict=True)), masses.tobytes())
        self._writing = self._writer.submit(self._write, state, self._unsynced)
        self._unsynced = set()

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, state: _Priorities, segments: set[Path]) -> None:
        for path in segments:
            try:
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            except FileNotFoundError:
                pass  # evicted meanwhile
        write_atomically(self._priorities, _record(state))

    def _note(self, counts: Counts) -> None:
        self._names.append(counts.env_steps)
        while len(self._names) > len(self.store.blocks):
            self._names.popleft()

    def _read_priorities(self, warn: Callable[[str], object]) -> tuple[Counts, dict[int, np.ndarray]]:
        """Blocks that this does not name keep the priorities that their actors gave them."""
        for record in _records(self._priorities, warn) if self._priorities.exists() else ():
            state = msgspec.msgpack.decode(record, type=_Priorities)
            pieces = np.split(np.frombuffer(state.masses, np.float32), np.cumsum([size for _, size in state.blocks]))
            return state.counts, {name: piece for (name, _), piece in zip(state.blocks, pieces, strict=False)}
        return Counts(), {}
