"""What the store keeps under its keys, and hands out for them: single transitions, or sequences."""

from typing import NamedTuple

import numpy as np

from rainbowx_core.messages import Block
from rainbowx_core.records import Records
from rainbowx_core.settings import Settings


class Transitions:
    def __init__(self, capacity: int, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.slots = np.zeros(capacity, dtype)

    @property
    def bytes_per_key(self) -> float:
        return self.dtype.itemsize

    def put(self, block: Block, records: np.ndarray, keys: np.ndarray) -> None:
        """Raises ValueError for an unsound block, and then changes nothing."""
        if len(records) != len(keys):
            raise ValueError("there must be one priority for each transition")
        self.slots.put(keys % len(self.slots), records)

    def take(self, keys: np.ndarray, oldest_key: int) -> np.ndarray:
        return self.slots.take(keys % len(self.slots))

    def sharing(self, keys: np.ndarray, masses: np.ndarray, oldest_key: int) -> tuple[np.ndarray, np.ndarray]:
        """All the keys that take these new masses."""
        return keys, masses


class _Chunk(NamedTuple):
    """One environment's part of a block."""

    first_key: int
    transitions: int
    previous: int  # the last key of the same environment's chunk before it, or -1
    state: bytes
    own: bytes  # records
    ahead: bytes


class Sequences:
    """Each chunk ends a sequence, which reaches back through as many of its environment's chunks as fit.

    So sequences overlap and outgrow a block, and still nothing is stored twice and no actor holds steps back.
    A sequence's priority is that of each transition in its last chunk.
    """

    def __init__(self, settings: Settings, records: Records) -> None:
        self.records = records
        self.dtype = records.transition
        self.burn_in = settings.replay.burn_in_steps
        self.room = (self.burn_in + settings.replay.sequence_steps) * self.dtype.itemsize
        self.slots = np.full(settings.replay.capacity, None)
        self.bytes_per_key = records.bytes_per_step
        self._ends: dict[str, tuple[int, list[int]]] = {}  # by sender: its last block's number, and its chunks' keys

    def put(self, block: Block, records: np.ndarray, keys: np.ndarray) -> None:
        table = np.frombuffer(block.chunks, self.records.chunk)
        lengths = np.stack([table["own"], table["ahead"]], 1).ravel()
        if not (lengths.min() > 0 and lengths.sum() == len(records) and np.isfinite(table["state"]).all()):
            raise ValueError("the block's chunks are unsound")
        ends = lengths.cumsum()
        counts = np.add.reduceat(records["trained"], ends - lengths, dtype=np.int64)
        if counts[1::2].any() or counts.sum() != len(keys) or np.isinf(records["last_reward"]).any():
            raise ValueError("there must be one priority for each transition, and no reward may be infinite")

        number, previous = self._ends.get(block.sender, (-1, []))
        if number + 1 != block.number or len(previous) != len(table):  # a sequence must not jump over a lost block
            previous = [-1] * len(table)
        data, cuts, key = records.tobytes(), [0, *(ends * self.dtype.itemsize).tolist()], int(keys[0])
        chunks = np.full(len(table), None)
        for env, count in enumerate(counts[::2].tolist()):
            start, middle, end = cuts[2 * env : 2 * env + 3]
            state = table["state"][env].tobytes()
            chunks[env] = _Chunk(key, count, previous[env], state, data[start:middle], data[middle:end])
            key += count
            if count:
                previous[env] = key - 1
        self.slots[keys % len(self.slots)] = chunks.repeat(counts[::2])
        self._ends[block.sender] = block.number, previous

    def take(self, keys: np.ndarray, oldest_key: int) -> np.ndarray:
        data, burn_in, size = bytearray(), [], self.dtype.itemsize
        for last in self._chunks(keys.ravel()):
            first, steps = last, last.own
            while first.previous >= oldest_key:
                earlier = self.slots[first.previous % len(self.slots)]
                if len(earlier.own) + len(steps) > self.room:
                    break
                first, steps = earlier, earlier.own + steps
            burn_in.append(min(self.burn_in, (len(steps) - len(last.own)) // size))
            whole = first.state + steps + last.ahead
            missing = self.records.sampled.itemsize - len(whole)
            data += whole[: self.records.sampled.itemsize] + whole[-size:] * (missing // size)
        sequences = np.frombuffer(data, self.records.sampled)
        records = sequences["steps"]
        times = np.arange(records.shape[1])
        # A window can reach past the end only where a resume has made sequences or windows shorter.
        records["trained"] &= (times >= np.array(burn_in)[:, None]) & (times + records["offset"] < len(times))
        return sequences.reshape(keys.shape)

    def sharing(self, keys: np.ndarray, masses: np.ndarray, oldest_key: int) -> tuple[np.ndarray, np.ndarray]:
        firsts, counts = np.array([chunk[:2] for chunk in self._chunks(keys)], np.int64).reshape(-1, 2).T
        keys = np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts)
        return keys[keys >= oldest_key], masses.repeat(counts)[keys >= oldest_key]

    def _chunks(self, keys: np.ndarray) -> list[_Chunk]:
        return self.slots[keys % len(self.slots)].tolist()
