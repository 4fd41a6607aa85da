"""Transitions, their priorities, and their frames, which stay compressed."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from rainbowx_core.messages import Block, Frames
from rainbowx_replay.contents import Sequences, Transitions
from rainbowx_replay.sum_tree import SumTree

MIN_PRIORITY = 1e-6  # keeps every transition within reach, and its importance weight finite


class Store:
    """The latest `capacity` transitions. A transition's key is the number inserted before it, so keys never repeat."""

    def __init__(self, contents: Transitions | Sequences, alpha: float, recency: float = 0) -> None:
        self.contents = contents
        self.capacity = len(contents.slots)
        self.alpha = alpha
        self.recency = recency
        self.tree = SumTree(self.capacity)
        self.blocks: deque[tuple[int, Frames]] = deque()  # each with the key after its last transition
        self.next_key = 0
        self.next_frame = 0
        self._frame_bytes = 0

    def __len__(self) -> int:
        return min(self.next_key, self.capacity)

    @property
    def oldest_key(self) -> int:
        return self.next_key - len(self)

    @property
    def oldest_frame(self) -> int:
        return self.blocks[0][1].start if self.blocks else self.next_frame

    @property
    def nbytes(self) -> float:
        """Frames, and the part of the columns and the tree that is filled. The rest is not yet backed by memory."""
        per_block = 200  # Python's own objects
        filled = (self.contents.bytes_per_key + self.tree.nbytes / self.capacity) * len(self)
        return self._frame_bytes + per_block * len(self.blocks) + filled

    def newest_slots(self, count: int) -> np.ndarray:
        return np.arange(self.next_key - count, self.next_key) % self.capacity

    def insert(self, block: Block) -> int:
        """Returns the number of transitions. Raises ValueError for an unsound block, and then changes nothing."""
        transitions = np.frombuffer(block.transitions, self.contents.dtype).copy()
        count = len(block.priorities) // 4
        masses = self._masses(np.frombuffer(block.priorities, np.float32), count)
        frame, discount = transitions["frame"], transitions["discount"]
        history, offset = transitions["history"], transitions["offset"]
        in_block = (
            (history >= 0) & (frame >= history) & (offset >= 0) & (frame < block.frame_count - offset.astype(int))
        )
        sound = in_block & np.isfinite(transitions["reward"]) & (discount >= 0) & (discount <= 1)
        if not (0 < count <= self.capacity and sound.all()):
            raise ValueError("the block's transitions are unsound")

        frame += self.next_frame
        self.contents.put(block, transitions, np.arange(self.next_key, self.next_key + count))
        self.next_key += count
        self.tree.set(self.newest_slots(count), masses)
        self.blocks.append((self.next_key, Frames(self.next_frame, block.frame_count, block.frames)))
        self.next_frame += block.frame_count
        self._frame_bytes += len(block.frames)
        while self.blocks[0][0] <= self.next_key - self.capacity:
            self._frame_bytes -= len(self.blocks.popleft()[1].data)
        return count

    def sample(
        self, batches: int, batch_size: int, beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Keys, contents and importance weights, each [batches, batch_size] (Schaul et al. 2016).

        Each batch takes one sample from each of `batch_size` equal parts of the total mass.
        """
        shares = (rng.random((batches, batch_size)) + np.arange(batch_size)) / batch_size
        # Otherwise the first steps, of the worst policy, would be trained on most. Until the ring wraps, and so begins
        # to forget by itself, slots are in the order of their age. The weights do not undo this, nor need they.
        if power := self.recency * (1 - len(self) / self.capacity):
            shares **= 1 / (1 + power)
        slots = self.tree.find(shares.ravel() * self.tree.total).reshape(shares.shape)
        masses = self.tree.masses.take(slots)
        weights = (masses.min(1, keepdims=True) / masses).astype(np.float32) ** beta
        laps, newest_end = divmod(self.next_key, self.capacity)
        keys = slots + (laps - (slots >= newest_end)) * self.capacity
        return keys, self.contents.take(keys, self.oldest_key), weights

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Evicted keys are ignored. Raises ValueError for an unsound priority, and then changes nothing."""
        masses = self._masses(priorities, len(keys))
        live = (keys >= self.oldest_key) & (keys < self.next_key)
        keys, masses = self.contents.sharing(keys[live], masses[live], self.oldest_key)
        self.tree.set(keys % self.capacity, masses)

    def frames_from(self, cursor: int) -> Iterator[Frames]:
        """The stored blocks whose frames start at `cursor` or later, oldest first."""
        unseen = []
        for _, frames in reversed(self.blocks):
            if frames.start < cursor:
                break
            unseen.append(frames)
        return reversed(unseen)

    def _masses(self, priorities: np.ndarray, count: int) -> np.ndarray:
        if len(priorities) != count or not (np.isfinite(priorities) & (priorities >= 0)).all():
            raise ValueError("priorities must be finite and not negative, one for each transition")
        return np.maximum(priorities, MIN_PRIORITY) ** self.alpha
