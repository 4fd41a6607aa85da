"""One CartPole run through 100 seeded faults: kills, pauses and partitions. Usage: chaos.py [SEED]

A partition cuts every connection to Redis, through a relay on loopback, while Redis keeps its data.
"""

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
from harness import Redis, scratch_folder, sets, training

import rainbowx
from rainbowx_core.run_folder import read_records

FAULTS = 100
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


def strike(run, kind, name):
    seconds = rng.uniform(0.5, 3)
    if kind == "partition":
        connected.clear()
        time.sleep(seconds)
        connected.set()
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
    settings = {"checkpoint.every_seconds": 2, "replay.capacity": 1_000_000}
    try:
        with training("CartPole-v1", "--steps", "1e9", "--actors", 2, "--redis", url, *sets(settings)) as run:
            run.until(lambda: len(run.roles) == 5)
            dealt = Counter()
            for _ in range(FAULTS):
                kind = rng.choice(["kill", "kill", "pause", "partition"])
                strike(run, kind, rng.choice(["actor-0", "actor-1", "evaluator", "learner", "replay", "redis"]))
                dealt[kind] += 1
                time.sleep(rng.uniform(0, 1))
            run.advances()
            run.command.process.send_signal(signal.SIGINT)
            run.command.succeeds()
    finally:
        redis.kill()
    rows, summary = read_records(run.folder.metrics), run.summary
    assert [row["env_steps"] for row in rows] == sorted(row["env_steps"] for row in rows), "steps went backwards"
    assert rows[-1]["replay_size"] == min(summary["env_steps"], 1_000_000), "transitions were lost"
    print(dict(dealt), summary, sep="\n")
    print("separate evaluation:", rainbowx.evaluate("run")["mean_return"])
