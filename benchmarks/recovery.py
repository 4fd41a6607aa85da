"""Seconds until training goes on after `kill -9` of each process, and until a full replay is back after `resume`.

Usage: recovery.py [ENV] [TRANSITIONS].
"""

import itertools
import sys
import time

import torch
from harness import Redis, scratch_folder, training

from rainbowx.bench.rig import Rig
from rainbowx.prepare.asked import Asked
from rainbowx.prepare.hardware import survey
from rainbowx.prepare.run import new_run
from rainbowx.transports.memory import MemoryTransport
from rainbowx_core.messages import Identity
from rainbowx_core.transport import Channel
from rainbowx_learner import checkpoint
from rainbowx_learner.update import Update
from rainbowx_replay.service import ReplayService

ENV = sys.argv[1] if len(sys.argv) > 1 else "pong"
SIZE = {"replay.capacity": int(float(sys.argv[2]))} if len(sys.argv) > 2 else {}


def fill(folder):
    """A run folder whose snapshot holds a full replay: recorded blocks, repeated. Gives its size and its updates."""
    run = new_run(Asked({"env.id": ENV, "run.steps": 10**9} | SIZE), survey)
    run.create_folder("run")
    run.lock.release()
    rig, replay = Rig(run, folder, None), run.settings.replay
    channel = Channel(MemoryTransport(), rig.id)
    service = ReplayService(rig.plan, channel, Identity("replay"), snapshot=run.folder.replay)
    for block in itertools.islice(rig.blocks(), -(-replay.capacity // run.settings.actor.block_size)):
        channel.send(block)
        service.step(0)
        service.limiter.sampled += int(max(0, service.limiter.debt))
    service.close()
    updates = service.limiter.sampled // run.settings.learner.batch_size  # so that none are owed
    update = Update(run.settings, run.probe.spec, torch.device("cpu"))
    run.folder.write_checkpoint(checkpoint.dump(update, updates, service.env_steps))
    return replay.capacity, updates


def seconds_until(run, condition, start):
    """By the run's own rows, which come once a second, so each figure may be that much too high."""
    run.until(condition, seconds=300)
    return time.monotonic() - start


def working(run, name, victim):
    """Whether a new process has taken over and is being useful."""
    role = run.roles[name]
    row = run.row
    trains = row["lost_updates"] and row["updates"] > saved_updates
    signs = {"actor-0": role["rate"], "replay": "sample_age" in row, "learner": trains}
    return role["pid"] != victim.pid and signs.get(name, True)


with scratch_folder() as folder:
    (size, saved_updates), redis = fill(folder), Redis(folder)
    start = time.monotonic()
    try:
        with training("--redis", redis.url, resume=True) as run:
            seconds = seconds_until(run, lambda: run.row.get("updates", 0) > saved_updates, start)
            print(f"resume of {size:,} transitions: {seconds:.1f} s")
            for name in ("actor-0", "evaluator", "learner", "replay", "redis"):
                run.advances()
                start = time.monotonic()
                if name == "redis":
                    redis.kill()
                    redis.start()
                else:
                    victim = run.worker(name)
                    victim.kill()
                    seconds_until(run, lambda: working(run, name, victim), start)  # noqa: B023
                if name in ("replay", "redis"):  # the learner finishes what it has, so wait for more than that
                    updates = run.row["updates"] + 24
                    seconds_until(run, lambda: run.row["updates"] > updates, start)  # noqa: B023
                print(f"kill -9 of {name}: {time.monotonic() - start:.1f} s")
    finally:
        redis.kill()
