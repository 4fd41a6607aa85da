"""Real Redis and the real replay service under 10, 100 and 1,000 simulated actors, and the service at three sizes.

A simulated actor is a thread with a connection of its own. It sends recorded Pong blocks at a real actor's pace, and
looks for new weights as a real one does. Of each host's 16, one really takes them: the rest would only read its file.
A simulated learner samples at a GPU's pace, and publishes real weights four times a second.
"""

import itertools
import statistics
import sys
import threading
import time

import numpy as np
import psutil
from harness import Redis, scratch_folder
from msgspec.structs import replace

from rainbowx.bench.parts import service_alone
from rainbowx.bench.rig import Rig
from rainbowx.run import new_run
from rainbowx.transports.redis import RedisTransport
from rainbowx_core.machine import keep_freed_memory
from rainbowx_core.messages import Reply, Request, Stamp
from rainbowx_core.transport import Channel

SECONDS = 12
STEPS_PER_SECOND = 2_000  # of one actor
SAMPLES_PER_SECOND = 400_000
HOST_ACTORS = 16
SETTINGS = {"env.id": "pong", "replay.capacity": 2_000_000, "replay.samples_per_insert": 0, "replay.min_size": 1}
SETTINGS |= {"learner.batch_size": 512, "learner.batches_per_request": 8, "run.steps": 10**15}


class Load:
    def __init__(self, rig, weights):
        self.rig, self.weights = rig, weights
        self.over = threading.Event()
        self.published = {}  # when, by version
        self.held = {}  # the version that each host has
        self.steps = self.samples = 0

    def channel(self, cache=None):
        return Channel(RedisTransport(self.rig.redis, self.rig.id, cache), self.rig.id)

    def ticks(self, period, phase=0):
        due = time.monotonic() + phase * period
        while not self.over.wait(max(0, due - time.monotonic())):
            due = max(due + period, time.monotonic())
            yield

    def act(self, index, phase):
        host, size = index // HOST_ACTORS, self.rig.settings.actor.block_size
        channel = self.channel(self.rig.scratch / f"host-{host}")
        for block, _ in zip(self.rig.blocks(), self.ticks(size / STEPS_PER_SECOND, phase), strict=False):
            while not (channel.send(replace(block, sender=str(index)), timeout=1) or self.over.is_set()):
                pass
            self.steps += size
            if index % HOST_ACTORS == 0:
                if weights := channel.pull_weights(lambda stamp: stamp.version != self.held.get(host)):
                    self.held[host] = weights.stamp.version
            elif block.number % self.rig.settings.actor.pull_every_blocks == 0:
                channel.latest(Stamp)

    def publish(self):
        channel = self.channel()
        for number, _ in enumerate(self.ticks(0.25)):
            self.published[str(number)] = time.monotonic()
            channel.publish_weights(replace(self.weights, stamp=replace(self.weights.stamp, version=str(number))))

    def learn(self):
        channel, size, request = self.channel(), self.rig.settings.learner.request_size, Request(0, "", 0)
        priorities = np.random.default_rng(0).lognormal(size=size).astype(np.float32).tobytes()
        for _ in self.ticks(size / SAMPLES_PER_SECOND):
            reply = None
            while not ((reply and reply.keys) or self.over.is_set()):
                channel.send(request)
                if reply := channel.receive([Reply], timeout=2):
                    cursor = reply.frames[-1].start + reply.frames[-1].count if reply.frames else request.cursor
                    request = Request(
                        reply.number + 1, reply.replay, cursor, 0, reply.keys, priorities[: len(reply.keys) // 2]
                    )
                    self.samples += len(reply.keys) // 8


def under_load(rig, weights, actors):
    server = Redis(rig.scratch)
    rig.redis, load = server.url, Load(rig, weights)
    try:
        with rig.channel() as channel, rig.worker("replay"):
            for block in itertools.islice(rig.blocks(), 4):  # until the service has started
                channel.send(block, timeout=30)
            jobs = [(load.publish,), (load.learn,), *((load.act, index, index / actors) for index in range(actors))]
            threads = [threading.Thread(target=job[0], args=job[1:], daemon=True) for job in jobs]
            for thread in threads:
                thread.start()
            time.sleep(SECONDS / 2)
            (service,) = (child for child in psutil.Process().children() if "rainbowx.worker" in child.cmdline())
            processes = (server.command.process, service, psutil.Process())

            def totals():
                sent = channel.transport._client.info()["total_net_output_bytes"]
                cpu = (sum(process.cpu_times()[:2]) for process in processes)
                return np.array([time.monotonic(), load.steps, load.samples, sent, *cpu])

            before, ages = totals(), []
            for _ in range(SECONDS):
                time.sleep(1)
                ages += [time.monotonic() - load.published[version] for version in list(load.held.values())]
            elapsed, *changes = totals() - before
            peak = channel.transport._client.info()["used_memory_peak"]
            load.over.set()
            for thread in threads:
                thread.join()
    finally:
        server.kill()
    steps, samples, sent, redis, replay, simulation = np.array(changes) / elapsed
    print(
        f"| {actors:,} | {actors * STEPS_PER_SECOND:,} | {steps:,.0f} | {samples:,.0f} | {statistics.median(ages):.1f} "
        f"| {sent / 1e6:,.0f} | {peak / 1e6:,.0f} | {redis:.0%} | {replay:.0%} | {simulation:.0%} |",
        flush=True,
    )


keep_freed_memory()
with scratch_folder() as folder:
    rig = Rig(new_run({}, SETTINGS, None, 0, serial=True, local=False), folder, None)
    if "sizes" not in sys.argv:
        print("| Actors | Steps/s offered | Taken | Samples/s | Age of weights, s | Out of Redis, MB/s ", end="")
        print("| Its peak, MB | Its core | The service's | The simulation's |")
        for actors in (10, 100, 1000):
            under_load(rig, rig.weights(1), actors)
if "actors" not in sys.argv:
    print("| Capacity | Inserts/s | Indices/s |")
    for capacity in (200_000, 2_000_000, 20_000_000):
        figures = service_alone(rig, 3, capacity)
        print(f"| {capacity:,} | {figures['inserts_per_second']:,.0f} | {figures['indices_per_second']:,.0f} |")
