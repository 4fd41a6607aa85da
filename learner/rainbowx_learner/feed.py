"""The learner's side of the conversation with the replay service."""

import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
import zstandard
from torch import Tensor

from rainbowx_agent.devices import upload
from rainbowx_agent.heads.objective import require_sound_priorities
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Frames, Plan, Reply, Request
from rainbowx_core.records import Records
from rainbowx_core.settings import Settings
from rainbowx_core.transport import Channel
from rainbowx_learner.batches import Layout
from rainbowx_learner.cache import make_cache
from rainbowx_learner.cache.memory import Warn

RETRY_SECONDS = 1.0


@dataclass
class Batches:
    """One reply's batches. They are valid until the next one is taken."""

    transitions: np.ndarray  # [batches, rows]
    places: Tensor  # [batches, frames] in the ring, as Layout.stacks has them
    columns: Tensor  # [batches, *Layout.columns]
    states: Tensor | None  # with memory, [batches, batch_items, units]
    priorities: Tensor  # [batches, batch_items], for the learner to fill in


class Feed:
    """Keeps one request in flight, so that the service samples while the learner trains."""

    def __init__(
        self,
        plan: Plan,
        channel: Channel,
        device: torch.device,
        observe: Callable[[Tensor], None] = lambda frames: None,
        warn: Warn = print,
        updates: int = 0,
    ) -> None:
        """`observe` is shown each new block's frames."""
        self.settings = Settings.model_validate(plan.settings)
        self.channel = channel
        self.device = device
        self.observe = observe
        self.sampled, self.layout = Records(self.settings, plan.spec).sampled, Layout(self.settings, plan.spec)
        self.frame_bytes = plan.spec.frame_bytes
        self.ring = make_cache(self.settings, plan.spec, plan.atari, device, warn)
        self._decompressor = zstandard.ZstdDecompressor()
        self.env_steps = self.episodes = 0
        self.updates = updates  # told to the service, whose limiter goes by it
        self.settled = False  # the service has said that no more batches are owed
        # No reply to an earlier learner has this number.
        self._request = Request(number=secrets.randbits(48), replay="", cursor=0, updates=updates)
        self._handed_out: tuple[bytes, Tensor] | None = None  # keys, and the priorities to return for them
        self._refilling = False
        self._ask()

    def take(self, timeout: float) -> Batches | None:
        reply = self.channel.receive([Reply], timeout)
        if reply is None:
            if time.monotonic() >= self._ask_again_at:  # the request or its reply may be lost
                self._ask()
            return None
        size = self.settings.batch_items * self.settings.learner.batches_per_request if reply.keys else 0
        lengths = (len(reply.keys) / 8, len(reply.transitions) / self.sampled.itemsize, len(reply.weights) / 4)
        if reply.number != self._request.number or lengths != (size, size, size):
            self.channel.dropped += 1
            return None
        if reply.replay != self._request.replay:
            self.ring.clear()
            self._handed_out = None
            self._refilling = self.updates > 0  # with frames that the statistics already hold
        self.env_steps, self.episodes = reply.env_steps, reply.episodes
        if reply.settled and self.settled:  # it asks again only now and then
            return None
        self.settled = reply.settled
        for block, frames in zip(reply.frames, self._decompress_all(reply), strict=True):
            self.ring.add(block.start, frames, reply.oldest_frame)
            if not self._refilling:
                self.observe(frames)
        self._refilling = self._refilling and not reply.keys
        batches = self._batches(reply) if reply.keys else None
        self._ask_next(reply)  # last, since it waits for a GPU to finish the batches before these
        self._handed_out = (reply.keys, batches.priorities) if batches else None
        return batches

    def _decompress_all(self, reply: Reply) -> Iterator[Tensor]:
        """While the cache is being refilled nothing else can run, so a second core works ahead."""
        if reply.keys or len(reply.frames) < 2:
            yield from map(self._decompress, reply.frames)
            return
        with ThreadPoolExecutor(1) as helper:
            yield from helper.map(self._decompress, reply.frames)

    def _decompress(self, block: Frames) -> Tensor:
        frames = torch.empty(block.count, self.frame_bytes, dtype=torch.uint8)
        with self._decompressor.stream_reader(block.data) as reader:
            if reader.readinto(frames.numpy()) != frames.numel():
                raise RainbowxError("A block holds fewer frames than it claims.")
        return frames

    def _ask_next(self, reply: Reply) -> None:
        keys, priorities = b"", b""
        if self._handed_out and self.settings.agent.prioritized:
            keys, values = self._handed_out[0], self._handed_out[1].cpu()
            require_sound_priorities(values, self.settings.agent)
            priorities = values.numpy().tobytes()
        held = self.settings.learner.batches_per_request if reply.keys else 0
        self._request = Request(reply.number + 1, reply.replay, self.ring.cursor, self.updates, keys, priorities, held)
        self._ask()

    def _ask(self) -> None:
        self.channel.send(self._request)
        self._ask_again_at = time.monotonic() + RETRY_SECONDS

    def _batches(self, reply: Reply) -> Batches:
        sampled = np.frombuffer(reply.transitions, self.sampled).reshape(-1, self.settings.batch_items)
        weights = np.frombuffer(reply.weights, np.float32).reshape(sampled.shape)
        transitions, addresses, columns = self.layout.arrange(sampled, weights, reply.env_steps)
        states = upload(torch.from_numpy(sampled["state"].copy()), self.device) if self.layout.memory else None
        places, priorities = self.ring.locate(addresses), torch.empty(sampled.shape, device=self.device)
        return Batches(transitions, places, upload(torch.from_numpy(columns), self.device), states, priorities)
