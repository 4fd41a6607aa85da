"""Seconds from launch to a solved task, beside PPO and DQN of Stable-Baselines3 and SBX, for the results page.

Usage: solve.py [TASK]... Finished runs are kept in the peers' folder, and skipped when this is started again.
"""

import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
from environments import FOLDER, install, peer, write_table
from passed import passed

# MinAtar registers no thresholds. These are about what DQN is published to reach in a million steps.
GOALS = {"MinAtar/Breakout-v1": 9, "MinAtar/SpaceInvaders-v1": 33}
MOST_SECONDS = {"CartPole-v1": 15, "Acrobot-v1": 20, "MountainCar-v0": 25, "LunarLander-v3": 50}
MOST_SECONDS |= dict.fromkeys(GOALS, 50)
ALGORITHMS = ("PPO", "DQN")
SEEDS = (100, 101, 102)


def rainbowx(env, goal, seed):
    """Twice the time is given, so that weights from within the limit can still be confirmed."""
    with tempfile.TemporaryDirectory() as out:
        limits = [f"--until-return={goal}", f"--minutes={MOST_SECONDS[env] / 30}"]
        words = [sys.executable, "-m", "rainbowx", "train", env, f"--seed={seed}", "--out", out, *limits]
        subprocess.run(words, capture_output=True, check=True)
        run = passed(out)
        return run if run["solved"] and run["seconds"] <= MOST_SECONDS[env] else {"solved": False}


def has_all_cores(name, env):
    """Otherwise a library's two algorithms run at once, on a core each.

    SB3 is slower on two threads. SBX gets them where compiling is most of its time.
    """
    return name.startswith("SBX") and MOST_SECONDS[env] <= 20


def other(name, env, goal, seed):
    library, algorithm = name.split()
    core = ALGORITHMS.index(algorithm)
    cores = None if has_all_cores(name, env) else slice(core, core + 1)
    return peer(library.lower(), "solve", algorithm, env, goal, seed, MOST_SECONDS[env], cores=cores)


PEERS = [[f"{library} {algorithm}" for algorithm in ALGORITHMS] for library in ("SB3", "SBX")]
RUNNERS = {"rainbowx": rainbowx} | {name: partial(other, name) for pair in PEERS for name in pair}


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
    by_name = {name: [] for name in RUNNERS}

    def add(seed, name):
        if sum(not run["solved"] for run in by_name[name]) <= len(SEEDS) // 2:  # or else the median is known
            by_name[name].append(result(name, env, seed))

    for seed, names in itertools.product(SEEDS, [["rainbowx"], *PEERS]):
        with ThreadPoolExecutor(1 if has_all_cores(names[0], env) else 2) as pool:
            list(pool.map(partial(add, seed), names))
    runs = list(by_name.values())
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
