"""What the actor, the replay service, the learner and the evaluator have in common."""

import os
import socket
import time
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict, deque

import numpy as np
import psutil

from rainbowx_core.messages import Event, Identity, Plan, Report
from rainbowx_core.settings import Settings
from rainbowx_core.transport import Channel
from rainbowx_core.user_metrics import RECENT_EPISODES, Numbers

HEARTBEAT_SECONDS = 0.5


def random_stream(seed: int, identity: Identity) -> np.random.Generator:
    """No two roles, actors, restarts or resumed runs share one."""
    key = (zlib.crc32(identity.role.encode()), identity.index, identity.launch, identity.restarts)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class Role(ABC):
    """A role works in short steps, so the same class runs in a process of its own or takes turns in one."""

    def __init__(self, plan: Plan, channel: Channel, identity: Identity) -> None:
        self.plan = plan
        self.settings = Settings.model_validate(plan.settings)
        self.spec = plan.spec
        self.channel = channel
        self.identity = identity
        self.rng = random_stream(self.settings.run.seed, identity)
        self.counters: dict[str, float] = defaultdict(float)
        self.gauges: dict[str, float] = {}
        self.returns: list[float] = []
        self.infos: deque[Numbers] = deque(maxlen=RECENT_EPISODES)
        self.finished = False  # it has nothing more to do in this run
        self.device_name = ""
        self._started = time.monotonic()
        self._report_at = 0.0

    @abstractmethod
    def step(self, timeout: float) -> bool:
        """Do a short piece of work, waiting at most `timeout` seconds for another role. False if there was none."""

    def upkeep(self) -> None:  # noqa: B027
        """Called with each heartbeat, for upkeep and for gauges that cost something to measure."""

    def close(self) -> None:  # noqa: B027
        """Save what must last, and release the rest."""

    def turn(self, timeout: float) -> bool:
        """One timed step, and a heartbeat if one is due."""
        was_finished = self.finished
        start = time.perf_counter() - self.channel.seconds
        worked = self.step(timeout)
        beats = self.finished != was_finished or time.monotonic() >= self._report_at
        if beats:
            self.upkeep()
        self.counters["working_seconds"] += time.perf_counter() - self.channel.seconds - start
        if beats:
            self.report()
        return worked

    def report(self) -> None:
        counters = self.counters | {"dropped_messages": self.channel.dropped, "cpu_seconds": time.process_time()}
        gauges = self.gauges | {"memory_bytes": psutil.Process().memory_info().rss}
        host, pid = socket.gethostname(), os.getpid()
        clock = time.monotonic() - self._started
        news = self.returns, self.finished, self.device_name, list(self.infos)
        if self.channel.send(Report(self.identity, host, pid, clock, counters, gauges, *news)):
            self.returns = []
            self.infos.clear()
        self._report_at = time.monotonic() + HEARTBEAT_SECONDS

    def warn(self, text: str) -> None:
        self.channel.send(Event("warning", text, self.identity.role))
