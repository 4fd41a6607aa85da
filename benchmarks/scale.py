"""Real Redis and the real replay service under 10, 100 and 1,000 simulated actors, and the service at three sizes.

A simulated actor is a thread with a connection of its own. It sends recorded Pong blocks at a real actor's pace, and
looks for new weights as a real one does. One more thread downloads them for each host of 16 actors.
A simulated learner samples at a GPU's pace, and publishes real weights four times a second.

Arguments: `actors` or `sizes` for one of the two tables; `unpaced` lets every host download whenever it likes.
"""

import itertools
import math
import multiprocessing
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import psutil
from harness import Redis, scratch_folder
from msgspec.structs import replace

from rainbowx.bench.parts import service_alone
from rainbowx.bench.rig import Rig
from rainbowx.prepare.asked import Asked
from rainbowx.prepare.hardware import survey
from rainbowx.prepare.run import new_run
from rainbowx.transports import redis as redis_transport
from rainbowx.transports.redis import RedisTransport, connect
from rainbowx_core.machine import keep_freed_memory
from rainbowx_core.messages import Reply, Request, Stamp, Weights
from rainbowx_core.transport import Channel

FORK = multiprocessing.get_context("fork")
SECONDS = 10
STEPS_PER_SECOND = 2_000  # of one actor
SAMPLES_PER_SECOND = 400_000
HOST_ACTORS = 16
SETTINGS = {"env.id": "pong", "run.preset": "atari"}
SETTINGS |= {"replay.capacity": 2_000_000, "replay.samples_per_insert": 0, "replay.min_size": 1}
SETTINGS |= {"learner.batch_size": 512, "learner.batches_per_request": 8, "run.steps": 10**15}


class Host(RedisTransport):
    """Receives every byte of the weights but keeps only their stamp, since a real host has cores of its own."""

    def __init__(self, rig, number):
        super().__init__(rig.redis, rig.id, rig.scratch / f"host-{number}")
        self.channel, self.buffer = Channel(self, rig.id), bytearray(2**20)

    def _fetch(self, key):
        if key != "Weights":
            return super()._fetch(key)
        stamp, pool = self.channel.latest(Stamp), self._client.connection_pool
        connection = pool.get_connection()
        connection.send_command("GET", self._prefix + key)
        with connection._sock.makefile("rb") as reply:
            left = int(reply.readline()[1:]) + 2
            while left:
                left -= reply.readinto(memoryview(self.buffer)[:left])
        pool.release(connection)
        return self.channel._encode(Weights(stamp, b""))


class Load:
    """Each kind of job has a process of its own, so that the actors' threads do not hold up the others."""

    def __init__(self, rig, actors):
        self.rig, self.actors, self.weights = rig, actors, rig.weights(updates=1)
        self.steps, self.samples, self.looks, self.age = (FORK.Value("d") for _ in range(4))

    def channel(self):
        return Channel(RedisTransport(self.rig.redis, self.rig.id), self.rig.id)

    def act(self, index, phase):
        channel, actor = self.channel(), self.rig.settings.actor
        for block, _ in zip(self.rig.blocks(), ticks(actor.block_size / STEPS_PER_SECOND, phase), strict=False):
            while not channel.send(replace(block, sender=str(index)), timeout=1, senders=self.actors):
                pass
            add(self.steps, actor.block_size)
            if block.number % actor.pull_every_blocks == 0:
                channel.latest(Stamp)

    def download(self, host, phase):
        channel, held = Channel(Host(self.rig, host), self.rig.id), self.weights.stamp
        for _ in ticks(0.25, phase):
            if weights := channel.pull_weights(held.__ne__):
                held = weights.stamp
            if held != self.weights.stamp:
                add(self.looks, 1)
                add(self.age, time.monotonic() - float(held.version))

    def publish(self, *_):
        channel = self.channel()
        for _ in ticks(0.25):
            stamp = replace(self.weights.stamp, version=str(time.monotonic()))
            channel.publish_weights(replace(self.weights, stamp=stamp))

    def learn(self, *_):
        channel, size, request = self.channel(), self.rig.settings.learner.request_size, Request(0, "", 0)
        priorities = np.random.default_rng(0).lognormal(size=size).astype(np.float32).tobytes()
        for _ in ticks(size / SAMPLES_PER_SECOND):
            channel.send(request)
            if reply := channel.receive([Reply], timeout=2):
                cursor = reply.frames[-1].start + reply.frames[-1].count if reply.frames else request.cursor
                request = Request(reply.number + 1, reply.replay, cursor, 0, reply.keys, reply.keys and priorities)
                add(self.samples, len(reply.keys) // 8)


def add(total, amount):
    with total.get_lock():
        total.value += amount


def ticks(period, phase=0):
    due = time.monotonic() + phase * period
    while True:
        time.sleep(max(0, due - time.monotonic()))
        due = max(due + period, time.monotonic())
        yield


def in_threads(job, count):
    for index in range(count):
        threading.Thread(target=job, args=(index, index / count)).start()


def under_load(rig, actors):
    server = Redis(rig.scratch)
    rig.redis, load = server.url, Load(rig, actors)
    jobs = {load.publish: 1, load.learn: 1, load.download: math.ceil(actors / HOST_ACTORS), load.act: actors}
    with ExitStack() as stack:
        stack.callback(server.kill)
        channel = stack.enter_context(rig.channel())
        stack.enter_context(rig.worker("replay", channel))
        for block in itertools.islice(rig.blocks(), 4):  # until the service has started
            channel.send(block, timeout=30)
        (service,) = (child for child in psutil.Process().children() if "rainbowx.launch.worker" in child.cmdline())
        simulation = [FORK.Process(target=in_threads, args=job) for job in jobs.items()]
        for process in simulation:
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        groups = ([server.command.process], [service], [psutil.Process(process.pid) for process in simulation])
        info = connect(server.url).info

        def totals():
            counts = (total.value for total in (load.steps, load.samples, load.looks, load.age))
            cpu = (sum(sum(process.cpu_times()[:2]) for process in group) for group in groups)
            return np.array([time.monotonic(), *counts, info()["total_net_output_bytes"], *cpu])

        time.sleep(SECONDS / 2)
        before = totals()
        time.sleep(SECONDS)
        elapsed, *changes = totals() - before
        peak = info()["used_memory_peak"]
    steps, samples, looks, age, sent, redis, replay, simulated = np.array(changes) / elapsed
    print(
        f"| {actors:,} | {actors * STEPS_PER_SECOND:,} | {steps:,.0f} | {samples:,.0f} | {age / looks:.1f} "
        f"| {sent / 1e6:,.0f} | {peak / 1e6:,.0f} | {redis:.0%} | {replay:.0%} | {simulated:.0%} |",
        flush=True,
    )


if "unpaced" in sys.argv:
    redis_transport.DOWNLOAD_BYTES_PER_SECOND = 10**15
keep_freed_memory()
with scratch_folder() as folder:
    rig = Rig(new_run(Asked(SETTINGS), lambda settings: survey(settings, "serial")), folder, None)
    if "sizes" not in sys.argv:
        print("| Actors | Steps/s offered | Taken | Samples/s | Age of weights, s | Out of Redis, MB/s ", end="")
        print("| Its peak, MB | Its core | The service's | The simulation's |")
        for actors in (1000,) if "unpaced" in sys.argv else (10, 100, 1000):
            under_load(rig, actors)
if "actors" not in sys.argv:
    print("| Capacity | Inserts/s | Indices/s |")
    for capacity in (200_000, 2_000_000, 20_000_000):
        figures = service_alone(rig, 3, capacity)
        print(f"| {capacity:,} | {figures['inserts_per_second']:,.0f} | {figures['indices_per_second']:,.0f} |")
