"""One function for each part that can be timed."""

import math
import signal
import time
from contextlib import closing
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from rainbowx.bench.rig import Rig, per_second
from rainbowx.launch.execute import execute
from rainbowx.launch.functions import NO_FUNCTIONS
from rainbowx.launch.site import Launch, ThisMachine
from rainbowx.launch.user_code import UserCode
from rainbowx.transports.memory import MemoryTransport
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Block, Identity, Reply, Report, Request
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.sizing import row_bytes
from rainbowx_core.transport import Channel
from rainbowx_learner.batches import Layout
from rainbowx_learner.feed import Feed
from rainbowx_learner.learner import Learner
from rainbowx_replay.service import ReplayService

LARGE_REPLAY = 2_000_000


def actor(rig: Rig, seconds: float) -> dict[str, Any]:
    """One actor process, which is given new weights every two seconds."""
    torch.set_num_threads(1)
    weights = rig.weights(updates=1)
    with rig.channel() as channel, rig.worker("actor", channel) as check:

        def take_block() -> float:
            nonlocal weights
            check()
            version = str(int(time.monotonic() / 2))
            if version != weights.stamp.version:
                weights = replace(weights, stamp=replace(weights.stamp, version=version))
                channel.publish_weights(weights)
            return rig.settings.actor.block_size if channel.receive([Block], timeout=0.1) else 0

        return {"envs": rig.settings.actor.envs, "env_steps_per_second": per_second(take_block, seconds)}


def replay(rig: Rig, seconds: float) -> dict[str, Any]:
    fitting = int(2e9 / max(1, len(next(rig.blocks()).frames) / rig.settings.actor.block_size))
    capacity = max(rig.settings.replay.capacity, min(LARGE_REPLAY, fitting))
    return service_alone(rig, seconds / 2, capacity) | _across_processes(rig, seconds / 2)


def service_alone(rig: Rig, seconds: float, capacity: int) -> dict[str, Any]:
    """Messages are encoded and decoded, but cross no socket."""
    blocks, block_size = rig.blocks(), rig.settings.actor.block_size
    channel = Channel(MemoryTransport(), rig.id)
    service = ReplayService(rig.unlimited(capacity), channel, Identity("replay"))

    def insert() -> float:
        channel.send(next(blocks))
        service.step(0)
        return block_size

    while len(service.store) < capacity:
        insert()
    inserts = per_second(insert, seconds / 4)
    items = rig.settings.batch_items * rig.settings.learner.batches_per_request
    priorities = np.random.default_rng(0).lognormal(size=items).astype(np.float32).tobytes()
    request = Request(0, service.id, service.store.next_frame)

    def sample() -> float:
        nonlocal request
        channel.send(request)
        service.step(0)
        reply = channel.receive([Reply])
        assert reply
        request = replace(request, number=request.number + 1, keys=reply.keys, priorities=priorities)
        return len(reply.keys) // 8

    return {
        "service_capacity": capacity,
        "inserts_per_second": inserts,
        "indices_per_second": per_second(sample, seconds),
    }


def _across_processes(rig: Rig, seconds: float) -> dict[str, Any]:
    settings, spec = rig.settings, rig.plan.spec
    device = torch.device(rig.run.hardware.device.name)
    stacks = torch.empty(math.prod(Layout(settings, spec).stacks), row_bytes(spec), dtype=torch.uint8, device=device)
    with rig.full_replay() as (channel, check):
        torch.set_num_threads(settings.learner.threads)
        feed = Feed(rig.plan, channel, device)

        def sample() -> float:
            check()
            batches = feed.take(timeout=0.1)
            if batches is None:
                return 0
            for places in batches.places:
                feed.ring.gather(places, out=stacks)
            batches.priorities.uniform_(0.1, 2)
            return len(batches.places) * settings.learner.batch_size

        while not sample():  # the cache is being filled
            pass
        rate = per_second(sample, seconds)
        while (report := channel.receive([Report], timeout=1)) is None or report.gauges[
            "replay_size"
        ] < settings.replay.capacity:
            check()
    service_bytes = report.gauges["replay_bytes"] / settings.replay.capacity
    return {
        "capacity": settings.replay.capacity,
        "samples_per_second": rate,
        "service_bytes_per_transition": service_bytes,
        "bytes_per_transition": service_bytes + feed.ring.nbytes / settings.replay.capacity,
    }


def learner(rig: Rig, seconds: float) -> dict[str, Any]:
    """Fed by the real service while blocks stream in at the run's ratio, and then on data that is already in place."""
    size, ratio = rig.settings.learner.batch_size, rig.settings.replay.samples_per_insert
    blocks, sent = rig.blocks(), 0
    with rig.full_replay() as (channel, check):
        torch.set_num_threads(rig.settings.learner.threads)
        role = Learner(rig.plan, channel, Identity("learner"), checkpoints=RunFolder(rig.scratch))

        def train() -> float:
            nonlocal sent
            check()
            before = role.updates
            while ratio and sent * ratio < before * size and channel.send(next(blocks)):
                sent += rig.settings.actor.block_size
            role.turn(timeout=0.1)
            return (role.updates - before) * size

        fed = per_second(train, seconds)

    def update() -> float:
        for _ in range(4):
            role.update()
        role.update.loss.item()  # waits for a GPU
        return 4 * size

    return {
        "device": rig.run.hardware.device.card or "cpu",
        "precision": "bfloat16" if role.update.bf16 else "float32",
        "batch_size": size,
        "samples_per_second": fed,
        "updates_per_second": fed / size,
        "inserts_per_second": fed * sent / (role.updates * size),
        "update_only_samples_per_second": per_second(update, seconds / 2),
    }


def pipeline(rig: Rig, seconds: float) -> dict[str, Any]:
    """A real run. After its first update, a quarter of the time again goes to the actors' filling their queues."""
    run = rig.run
    rows: list[dict[str, Any]] = []

    def watch() -> None:
        if rows and rows[-1]["wall_seconds"] - rows[0]["wall_seconds"] >= 1.25 * seconds:
            signal.raise_signal(signal.SIGTERM)
        elif (row := run.folder.last_metrics()).get("updates"):
            rows.append(row)

    launch = Launch(redis=rig.redis, port=0, quiet=True, on_tick=watch)
    code, site = UserCode(NO_FUNCTIONS, False, launch.tell), ThisMachine(launch, rig.scratch)
    with closing(launch.forks):
        summary = execute(run, code, launch, site, lambda: run.create_folder(rig.scratch / "run"))
    if not rows or rows[0] == rows[-1]:
        raise RainbowxError("The run ended when training had hardly begun.")
    last = rows[-1]
    first = next((row for row in reversed(rows) if last["wall_seconds"] - row["wall_seconds"] >= seconds), rows[0])
    rates = {
        f"{name}_per_second": (last[name] - first[name]) / (last["wall_seconds"] - first["wall_seconds"])
        for name in ("env_steps", "frames", "samples", "updates")
        if name in last
    }
    return rates | {
        "actors": run.settings.actor.count,
        "first_update_seconds": rows[0]["wall_seconds"],
        "bottleneck": last["bottleneck"],
        "replay_bytes_per_transition": summary["replay_bytes_per_transition"],
    }
