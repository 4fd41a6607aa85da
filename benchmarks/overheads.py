"""What snapshots and monitoring cost, and how long a five-day history takes to open.

Throughput differs between repeats by more than these costs, so they are measured as processor time:
a share of all that the run's processes use.
"""

import json
import time
from urllib.request import urlopen

from harness import RAINBOWX, Command, address_of, scratch_folder, sets, training

SECONDS = 15


def look(address):
    """What an open page fetches each second, and a Prometheus scrape besides."""
    for path in ("api/runs", "api/runs/0/history", "metrics"):
        urlopen(f"{address}/{path}").read()


def measure(label, env, settings, watched=False):
    """The transport is the launcher's too, so its share is an upper bound on monitoring."""
    with scratch_folder(), training(env, "--steps", "1e9", *sets({"replay.min_size": 2000} | settings)) as run:
        run.until(lambda: run.row.get("updates", 0) and run.row["wall_seconds"] > 8)
        address = address_of(run.command)
        look(address) if watched else None
        processes = {"launcher": run.command.process} | {name: run.worker(name) for name in run.roles}
        before, first = {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}, run.row
        for _ in range(SECONDS):
            look(address) if watched else None
            time.sleep(1)
        used, last = {name: sum(process.cpu_times()[:2]) - before[name] for name, process in processes.items()}, run.row
        rate = (last["samples"] - first["samples"]) / (last["wall_seconds"] - first["wall_seconds"])
        shares = ", ".join(f"{name} {used[name] / sum(used.values()):.1%}" for name in ("launcher", "replay"))
        print(f"{env}, {label}: {rate:,.0f} samples/s; {shares}", flush=True)


for env in ("CartPole-v1", "pong"):
    measure("no snapshot", env, {"checkpoint.replay": False})
    measure("default", env, {})
    measure("page open", env, {}, watched=True)

with scratch_folder() as folder:
    with training("CartPole-v1", "--steps", 2000) as run:
        run.command.succeeds()
    row = run.row
    with run.folder.metrics.open("w") as file:
        file.writelines(json.dumps(row | {"wall_seconds": second}) + "\n" for second in range(5 * 86400))
    start, server = time.monotonic(), Command([*RAINBOWX, "dashboard", "run", "--port", 0], folder)
    try:
        address, served = address_of(server), time.monotonic()
        urlopen(f"{address}/api/runs/0/history").read()
        print(f"five days of history: {time.monotonic() - served:.2f} s, {time.monotonic() - start:.2f} s from launch")
    finally:
        server.end()
