"""Memory of each process, and the snapshot's size, over a long run whose replay wraps many times.

Usage: soak.py [MINUTES] [ENV]
"""

import sys
import time

from harness import Redis, scratch_folder, sets, training

MINUTES = float(sys.argv[1]) if len(sys.argv) > 1 else 30
ENV = sys.argv[2] if len(sys.argv) > 2 else "pong"
SETTINGS = {"replay.capacity": 20_000, "replay.samples_per_insert": 2, "learner.threads": 1, "eval.every_steps": 20_000}
SETTINGS |= {"eval.episodes": 1, "checkpoint.every_seconds": 60}

with scratch_folder() as folder:
    redis = Redis(folder)
    try:
        with training(ENV, "--minutes", MINUTES + 0.5, "--redis", redis.url, *sets(SETTINGS)) as run:
            processes = {name: run.worker(name) for name in ("actor-0", "replay", "learner", "evaluator")}
            processes |= {"launcher": run.command.process, "redis": redis.command.process}
            print("minute", "steps", *(f"{name} MB" for name in processes), "snapshot MB", sep="\t")
            for sixth in range(1, 7):
                time.sleep(max(0, sixth * MINUTES * 10 - run.row["wall_seconds"]))
                memory = [process.memory_info().rss // 10**6 for process in processes.values()]
                snapshot = sum(path.stat().st_size for path in run.folder.replay.iterdir()) / 1e6
                print(sixth * MINUTES / 6, run.row["env_steps"], *memory, f"{snapshot:.1f}", sep="\t", flush=True)
            run.command.succeeds()
            print(run.summary)
    finally:
        redis.kill()
