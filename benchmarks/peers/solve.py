"""Seconds from launch to a solved task, beside PPO and DQN of Stable-Baselines3 and SBX, for the results page.

Usage: solve.py [TASK]... Finished runs are kept in the peers' folder, and skipped when this is started again.
"""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import gymnasium
from environments import FOLDER, install, peer, write_table
from passed import passed

# MinAtar registers no thresholds. These are about what DQN is published to reach in a million steps.
GOALS = {"MinAtar/Breakout-v1": 9, "MinAtar/SpaceInvaders-v1": 33}
MOST_SECONDS = {"CartPole-v1": 20, "Acrobot-v1": 20, "MountainCar-v0": 45, "LunarLander-v3": 120}
MOST_SECONDS |= dict.fromkeys(GOALS, 75)
SEEDS = (100, 101, 102)


def rainbowx(env, goal, seed):
    with tempfile.TemporaryDirectory() as out:
        limits = [f"--until-return={goal}", f"--minutes={MOST_SECONDS[env] / 60}"]
        words = [sys.executable, "-m", "rainbowx", "train", env, f"--seed={seed}", "--out", out, *limits]
        subprocess.run(words, capture_output=True, check=True)
        return passed(out)


def other(library, algorithm, env, goal, seed):
    cores = 1 if library == "sb3" else None  # it is slower on two threads
    return peer(library, "solve", algorithm, env, goal, seed, MOST_SECONDS[env], cores=cores)


RUNNERS = {"rainbowx": rainbowx} | {
    f"{library.upper()} {algorithm}": partial(other, library, algorithm)
    for library in ("sb3", "sbx")
    for algorithm in ("PPO", "DQN")
}


def result(name, env, seed):
    path = FOLDER / f"solve-{name}-{env.replace('/', '-')}-{seed}.json"
    if not path.exists():
        start = time.monotonic()
        run = RUNNERS[name](env, GOALS.get(env) or gymnasium.spec(env).reward_threshold, seed)
        path.write_text(json.dumps(run | {"whole_seconds": time.monotonic() - start}))
        print(path.stem, path.read_text(), flush=True)
    return json.loads(path.read_text())


def median(runs, key):
    return statistics.median(run[key] if run["solved"] else math.inf for run in runs)


def row(env):
    runs = [[] for _ in RUNNERS]
    for seed in SEEDS:
        for name, own in zip(RUNNERS, runs, strict=True):
            if sum(not run["solved"] for run in own) <= len(SEEDS) // 2:  # or else the median is known
                own.append(result(name, env, seed))
    ours, *theirs = seconds = [median(each, "seconds") for each in runs]
    cells = [
        f"{each:.1f} ({median(same, 'whole_seconds'):.1f})" if each < math.inf else f"over {MOST_SECONDS[env]}"
        for each, same in zip(seconds, runs, strict=True)
    ]
    limit, quickest = MOST_SECONDS[env], min(theirs)
    lead = "" if ours == math.inf else f"{quickest / ours:.1f}×" if quickest < math.inf else f"over {limit / ours:.1f}×"
    return [f"`{env}`", *cells, lead]


if __name__ == "__main__":
    install("sb3")
    install("sbx")
    write_table("results.md", "solve", ["Task", *RUNNERS, "Our lead"], list(map(row, sys.argv[1:] or MOST_SECONDS)))
