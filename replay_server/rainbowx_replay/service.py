"""The replay role: takes blocks from the actors and answers the learner."""

import time
import uuid
from pathlib import Path

import numpy as np
import zstandard
from msgspec.structs import replace

from rainbowx_core.messages import Block, Frames, Identity, Message, Plan, Reply, Request
from rainbowx_core.records import Records
from rainbowx_core.role import Role
from rainbowx_core.settings import ramp
from rainbowx_core.sizing import PAGE_BYTES, block_frames
from rainbowx_core.transport import Channel
from rainbowx_replay.contents import Sequences, Transitions
from rainbowx_replay.limiter import RateLimiter
from rainbowx_replay.snapshot import Counts, Snapshot
from rainbowx_replay.store import Store


class ReplayService(Role):
    def __init__(self, plan: Plan, channel: Channel, identity: Identity, snapshot: Path | None = None) -> None:
        super().__init__(plan, channel, identity)
        settings, replay = self.settings, self.settings.replay
        self.id = uuid.uuid4().hex  # keys and addresses mean nothing to another start of the service
        records, agent = Records(settings, self.spec), settings.agent
        contents = Sequences(settings, records) if agent.memory else Transitions(replay.capacity, records.transition)
        self.store = Store(contents, replay.alpha if agent.prioritized else 0.0, replay.recency)
        sizes = settings.actor.block_size, settings.learner.request_size
        self.limiter = RateLimiter(replay.samples_per_insert, replay.min_size, *sizes, since=plan.ledger.env_steps)
        self.snapshot = Snapshot(snapshot, self.store) if snapshot and settings.checkpoint.replay else None
        counts = self.snapshot.restore(self.warn) if self.snapshot else Counts()
        self.limiter.inserted, self.episodes = (
            max(plan.env_steps, counts.env_steps),
            max(plan.episodes, counts.episodes),
        )
        self.limiter.missing = self.env_steps - len(self.store)
        self.gauges["restored_transitions"] = len(self.store)
        self.waiting: Request | None = None
        self._sent_to: int | None = None  # the address after the last frame that the learner was sent
        self._page_frames = PAGE_BYTES // self.spec.frame_bytes
        self._learner_updates = 0
        self._last_blocks: dict[str, int] = {}  # by sender
        self._saved_at = time.monotonic()

    @property
    def env_steps(self) -> int:
        return self.limiter.inserted

    @property
    def at_limit(self) -> bool:
        return self.settings.run.steps is not None and self.env_steps >= self.settings.run.steps

    def step(self, timeout: float) -> bool:
        """Blocks are left in their bounded queue while the limiter forbids inserts, which holds the actors back."""
        takes_blocks = self.limiter.can_insert and not (self.at_limit or self._is_behind(self._sent_to))
        kinds: list[type[Message]] = [Request, Block] if takes_blocks else [Request]
        message = self.channel.receive(kinds, timeout)
        try:
            if isinstance(message, Block):
                self._insert(message)
            elif isinstance(message, Request):
                self._accept(message)
        except ValueError, zstandard.ZstdError:
            self.channel.dropped += 1
        if self.waiting and self._answer(self.waiting):
            self.waiting = None
        return message is not None

    def upkeep(self) -> None:
        self.gauges.update(env_steps=self.env_steps, episodes=self.episodes)
        self.gauges.update(replay_size=len(self.store), replay_bytes=self.store.nbytes)
        if self.snapshot and time.monotonic() - self._saved_at >= self.settings.checkpoint.every_seconds:
            self.snapshot.save_priorities(self._counts())
            self._saved_at = time.monotonic()

    def close(self) -> None:
        self.upkeep()
        if self.snapshot:
            self.snapshot.save_priorities(self._counts())
            self.snapshot.wait()

    def _insert(self, block: Block) -> None:
        self._check(block)
        count = self.store.insert(block)
        self._last_blocks[block.sender] = block.number
        self.limiter.inserted += count
        self.episodes += block.episodes
        if self.snapshot:
            self.snapshot.append(block, self._counts())
        self.counters["inserts"] += count
        self.counters["lag_sum"] += count * max(0, self._learner_updates - block.updates)

    def _check(self, block: Block) -> None:
        """Whatever passes is safe for the learner to decode and train on."""
        if block.number <= self._last_blocks.get(block.sender, -1):
            raise ValueError("repeated")
        if block.frame_count > 2 * block_frames(self.settings):
            raise ValueError("oversized")
        if block.checksum != block.expected_checksum():
            raise ValueError("damaged")
        records = np.frombuffer(block.transitions, self.store.contents.dtype)
        names = ("action", "last_action") if self.settings.agent.memory else ("action",)
        actions_fit = all(((records[name] >= 0) & (records[name] < self.spec.branches.sizes)).all() for name in names)
        frames_fit = zstandard.frame_content_size(block.frames) == block.frame_count * self.spec.frame_bytes
        if not (frames_fit and actions_fit):
            raise ValueError("from another environment")

    def _accept(self, request: Request) -> None:
        self.waiting = request
        self._learner_updates = request.updates
        batches = request.updates + request.held - self.plan.ledger.updates
        self.limiter.sampled = batches * self.settings.learner.batch_size
        if request.replay == self.id:
            self.store.update(np.frombuffer(request.keys, np.int64), np.frombuffer(request.priorities, np.float32))

    def _answer(self, request: Request) -> bool:
        """Batches go only to a learner that this reply brings up to date, so it always has the frames they name."""
        store = self.store
        cursor = max(request.cursor if request.replay == self.id else 0, store.oldest_frame)
        may_sample = self.limiter.can_sample
        reply = Reply(request.number, self.id, self.env_steps, store.oldest_frame, [], episodes=self.episodes)
        if self.at_limit and not (may_sample and self.limiter.ratio):
            self.channel.send(replace(reply, settled=True))
            return True
        if not may_sample and not self._is_behind(cursor):
            self._sent_to = cursor
            return False
        page: list[Frames] = []
        for frames in store.frames_from(cursor):
            if page and frames.start + frames.count - cursor > self._page_frames:
                break
            page.append(frames)
        self._sent_to = page[-1].start + page[-1].count if page else cursor
        up_to_date = not page or page[-1] is store.blocks[-1][1]
        batches = self._sample() if may_sample and up_to_date else {}
        self.channel.send(replace(reply, frames=page, **batches))
        return True

    def _is_behind(self, cursor: int | None) -> bool:
        """Inserts wait for such a learner even with the limiter off, or many actors could keep it from training."""
        return cursor is not None and self.store.next_frame - cursor > self._page_frames // 2

    def _sample(self) -> dict[str, bytes]:
        replay, learner = self.settings.replay, self.settings.learner
        beta = ramp(replay.beta, 1.0, self.env_steps, replay.beta_steps)
        arrays = self.store.sample(learner.batches_per_request, self.settings.batch_items, beta, self.rng)
        self.limiter.sampled += learner.request_size
        self.gauges["sample_age"] = self.store.next_key - float(arrays[0].mean())
        return {name: array.tobytes() for name, array in zip(("keys", "transitions", "weights"), arrays, strict=True)}

    def _counts(self) -> Counts:
        return Counts(self.env_steps, self.episodes)
