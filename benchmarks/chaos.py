"""One CartPole run through 100 seeded faults, with its output going into a closed pipe. Usage: chaos.py [SEED]

A partition cuts every connection to Redis, through a relay on loopback, while Redis keeps its data. In a refusal,
Redis is out of memory or a read-only replica. A power cut kills everything at once and tears the files that are
appended to, and the run is then resumed.
"""

import os
import random
import select
import signal
import socket
import socketserver
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
from harness import RAINBOWX, Command, Redis, Watch, scratch_folder

import rainbowx
from rainbowx.transports.redis import connect
from rainbowx_core.run_folder import read_records

FAULTS = ["kill"] * 45 + ["pause"] * 20 + ["partition"] * 15 + ["refusal"] * 15 + ["power cut"] * 5
rng = random.Random(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
connected = threading.Event()
connected.set()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", redis.port)) as server:
            other = {self.request: server, server: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(list(other), [], [])[0]:
                    data = end.recv(2**20)
                    if not (data and connected.is_set()):
                        return  # with what was in flight lost
                    other[end].sendall(data)


def launch():
    """`head` leaves after the first line."""
    words = ["train", "CartPole-v1", "--out", "run", "--resume", "--steps", "1e9", "--actors", 2]
    script = 'exec "$@" > >(head -n 1) 2>&1'
    return Command(["bash", "-c", script, "bash", *RAINBOWX, *words], folder, {"RAINBOWX_REDIS": url})


def cut_power(run):
    launches = run.row["launch"]
    for process in [run.command.process, *run.command.family()]:
        with suppress(psutil.NoSuchProcess):
            process.suspend()  # so that none sees another die, and saves
    run.command.end()
    redis.kill()
    for path in (run.folder.metrics, run.folder.events, max(run.folder.replay.glob("*.blocks"))):
        os.truncate(path, path.stat().st_size - 20)
    run.folder.state.write_bytes(b"")
    redis.start()
    run.command = launch()
    run.until(lambda: run.row["launch"] > launches and len(run.roles) == 5)


def strike(run, kind, name):
    seconds = rng.uniform(0.5, 3)
    if kind == "partition":
        connected.clear()
        time.sleep(seconds)
        connected.set()
    elif kind == "refusal":
        commands = rng.choice(
            [
                ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
                (f"REPLICAOF 127.0.0.1 {redis.port}", "REPLICAOF NO ONE"),
            ]
        )
        with connect(redis.url) as client:
            client.execute_command(*commands[0].split())
            time.sleep(seconds)
            client.execute_command(*commands[1].split())
    elif kind == "power cut":
        cut_power(run)
    elif kind == "kill" and name == "redis":
        redis.kill()
        redis.start()
    elif kind == "kill":
        run.kill(name)
    else:
        process = redis.command.process if name == "redis" else run.worker(name)
        process.suspend()
        time.sleep(seconds)
        with suppress(psutil.NoSuchProcess):
            process.resume()


with scratch_folder() as folder, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
    redis, relay.daemon_threads = Redis(folder), True
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    url = redis.url.replace(str(redis.port), str(relay.server_address[1]))
    run = Watch("run", launch())
    try:
        run.until(lambda: len(run.roles) == 5)
        for kind in rng.sample(FAULTS, len(FAULTS)):
            strike(run, kind, rng.choice(["actor-0", "actor-1", "evaluator", "learner", "replay", "redis"]))
            time.sleep(rng.uniform(0, 1))
        steps = run.row["env_steps"]
        run.until(lambda: run.row["env_steps"] > steps + 10_000, seconds=600)
        run.command.process.send_signal(signal.SIGINT)
        run.command.succeeds()
    finally:
        run.command.end()
        redis.kill()

    rows, summary, settings = read_records(run.folder.metrics), run.summary, run.folder.read_start()[0]
    steps, blocks_torn = summary["env_steps"], FAULTS.count("power cut") * settings.actor.block_size
    assert [row["env_steps"] for row in rows] == sorted(row["env_steps"] for row in rows), "steps went backwards"
    assert rows[-1]["replay_size"] >= min(steps, settings.replay.capacity) - blocks_torn, "transitions were lost"
    calm = rainbowx.train("CartPole-v1", out="calm", steps=steps, actors=2, quiet=True, port=0)
    share = (summary["updates"] / steps) / (calm.updates / calm.env_steps)
    print(dict(Counter(FAULTS)), summary, f"updates per step, over an undisturbed run's: {share:.4f}", sep="\n")
    print("separate evaluation:", rainbowx.evaluate("run")["mean_return"])
    assert abs(share - 1) < 0.02, "updates were lost"
