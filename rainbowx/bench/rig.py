"""What the benchmarks share."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

import torch
from msgspec.structs import replace

from rainbowx.launch.jobs import WorkerSpec
from rainbowx.launch.process import WorkerProcess
from rainbowx.launch.roles import Surroundings, make_role
from rainbowx.prepare.asked import revise
from rainbowx.prepare.run import Run
from rainbowx.transports.choice import open_transport
from rainbowx.transports.embedded import EmbeddedServer
from rainbowx.transports.memory import MemoryTransport
from rainbowx_agent.network import Network
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Block, Identity, Plan, Stamp, Weights
from rainbowx_core.transport import Channel

RECORDED_BLOCKS = 24  # enough that the learner's cache gains little from their being repeated


def per_second(work: Callable[[], float], seconds: float) -> float:
    """`work` returns how much it did. A tenth of the time again goes before, to warm up."""
    for duration in (seconds / 10, seconds):
        start, done = time.perf_counter(), 0.0
        while time.perf_counter() - start < duration or not done:
            done += work()
    return done / (time.perf_counter() - start)


class Rig:
    def __init__(self, run: Run, scratch: Path, redis: str | None) -> None:
        if redis:
            from rainbowx.transports.redis import require_reachable

            require_reachable(redis)
        self.run = run
        self.settings = run.settings
        self.scratch = scratch
        self.redis = redis
        self.id = run.id
        self.plan = run.plan("bench")
        self._numbers = itertools.count()

    def unlimited(self, capacity: int) -> Plan:
        """For a replay service that holds neither side back."""
        settings = revise(self.settings, {"replay.capacity": capacity, "replay.samples_per_insert": 0})
        return replace(self.plan, settings=settings.model_dump(mode="json"))

    @contextmanager
    def channel(self) -> Iterator[Channel]:
        with open_transport(self.id, False, self.redis) as transport:
            yield Channel(transport, self.id)

    def weights(self, updates: int) -> Weights:
        return Weights(Stamp(uuid.uuid4().hex, updates, 10**9), Network(self.settings, self.plan.spec).pack())

    def blocks(self) -> Iterator[Block]:
        """Real blocks of random play, repeated without end under numbers that are never used twice."""
        return (replace(block, number=next(self._numbers)) for block in itertools.cycle(self._recorded))

    @cached_property
    def _recorded(self) -> list[Block]:
        torch.set_num_threads(1)
        channel = Channel(MemoryTransport(), self.id)
        recorded: list[Block] = []
        channel.publish_weights(self.weights(updates=0))
        with closing(make_role(self.plan, channel, Identity("actor"), Surroundings(serial=True))) as actor:
            while len(recorded) < RECORDED_BLOCKS:
                actor.step(0)
                if block := channel.receive([Block]):
                    recorded.append(block)
        return recorded

    @contextmanager
    def worker(self, role: str, channel: Channel) -> Iterator[Callable[[], None]]:
        """The role in a process of its own. Gives a function that raises if that has died."""
        transport, folders = channel.transport, (str(Path.cwd()),)
        connection = transport.connect().detach() if isinstance(transport, EmbeddedServer) else None
        plan = self.unlimited(self.settings.replay.capacity)
        job = WorkerSpec(self.id, plan, Identity(role), self.redis, None, folders, connection=connection)
        process = WorkerProcess(job, self.scratch, None)

        def check() -> None:
            if ended := process.poll():
                raise RainbowxError(f"{role} failed. {ended.cause}")

        try:
            yield check
        finally:
            process.kill()

    @contextmanager
    def full_replay(self) -> Iterator[tuple[Channel, Callable[[], None]]]:
        """A replay service in a process of its own, filled to its capacity."""
        with self.channel() as channel, self.worker("replay", channel) as check:
            count = -(-self.settings.replay.capacity // self.settings.actor.block_size)
            for block in itertools.islice(self.blocks(), count):
                while not channel.send(block, timeout=1):
                    check()
            yield channel, check
