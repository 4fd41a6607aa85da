"""Seconds from launch to a solved task, beside Stable-Baselines3 and SBX, for the results page.

Usage: solve.py [discrete | continuous | memory]...
Finished runs are kept in the peers' folder, and skipped when this is started again.
"""

import itertools
import math
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from environments import HERE, install, kept, peer, write_table
from passed import passed

SEEDS = (100, 101, 102)


class Task(NamedTuple):
    env: str
    goal: float
    most_seconds: int
    options: tuple[str, ...] = ()  # of ours


def both(*algorithms):
    return [[f"{library} {algorithm}" for algorithm in algorithms] for library in ("SB3", "SBX")]


# Each has its peers, by library, and its tasks.
TABLES = {
    "discrete": (
        both("PPO", "DQN"),
        [
            Task("CartPole-v1", 475, 15),
            Task("Acrobot-v1", -100, 20),
            Task("MountainCar-v0", -110, 25),
            Task("LunarLander-v3", 200, 50),
            # MinAtar registers no thresholds. These are about what DQN is published to reach in a million steps.
            Task("MinAtar/Breakout-v1", 9, 50),
            Task("MinAtar/SpaceInvaders-v1", 33, 120),
        ],
    ),
    "continuous": (both("PPO", "SAC"), [Task("Pendulum-v1", -200, 25), Task("LunarLanderContinuous-v3", 200, 50)]),
    "memory": (
        [["SB3 RecurrentPPO"]],
        [Task("tasks:cartpole_without_velocities", 475, 45, ("--set=agent.memory=true",))],
    ),
}


def rainbowx(task, seed):
    """A fifth more time is given, so that weights from within the limit can still be confirmed."""
    with tempfile.TemporaryDirectory() as out:
        limits = [f"--until-return={task.goal}", f"--minutes={1.2 * task.most_seconds / 60}"]
        words = [sys.executable, "-m", "rainbowx", "train", task.env, f"--seed={seed}", "--out", out, *limits]
        subprocess.run([*words, *task.options], cwd=HERE.parent, capture_output=True, check=True)
        run = passed(out)
        return run if run["solved"] and run["seconds"] <= task.most_seconds else {"solved": False}


def has_all_cores(name, task):
    """Otherwise a library's two algorithms run at once, on a core each.

    SB3 is slower on two threads. SBX gets them where compiling is most of its time.
    """
    return name.startswith("SBX") and task.most_seconds <= 20


def other(name, task, seed):
    library, algorithm = name.split()
    core = int(algorithm != "PPO")
    cores = None if has_all_cores(name, task) else slice(core, core + 1)
    return peer(library.lower(), "solve", algorithm, task.env, task.goal, seed, task.most_seconds, cores=cores)


def result(name, task, seed):
    def measure():
        start = time.monotonic()
        run = rainbowx(task, seed) if name == "rainbowx" else other(name, task, seed)
        return run | {"whole_seconds": time.monotonic() - start}

    return kept(f"solve-{name}-{task.env}-{seed}", measure)


def median(runs, key):
    return statistics.median(run[key] if run["solved"] else math.inf for run in runs)


def row(libraries, task):
    by_name = {name: [] for names in libraries for name in names}

    def add(seed, name):
        if sum(not run["solved"] for run in by_name[name]) <= len(SEEDS) // 2:  # or else the median is known
            by_name[name].append(result(name, task, seed))

    for seed, names in itertools.product(SEEDS, libraries):
        with ThreadPoolExecutor(1 if has_all_cores(names[0], task) else 2) as pool:
            list(pool.map(partial(add, seed), names))
    runs, limit = list(by_name.values()), task.most_seconds
    ours, *theirs = seconds = [median(each, "seconds") for each in runs]
    cells = [
        f"{each:.1f} ({median(same, 'whole_seconds'):.1f})" if each < math.inf else f"over {limit}"
        for each, same in zip(seconds, runs, strict=True)
    ]
    quickest = min(theirs)
    lead = "" if ours == math.inf else f"{quickest / ours:.1f}×" if quickest < math.inf else f"over {limit / ours:.1f}×"
    return [f"`{task.env}`", f"{task.goal:g}", *cells, lead]


if __name__ == "__main__":
    install("sb3")
    install("sbx")
    for table in sys.argv[1:] or TABLES:
        libraries, tasks = [["rainbowx"], *TABLES[table][0]], TABLES[table][1]
        header = ["Task", "Goal", *itertools.chain(*libraries), "Our lead"]
        write_table("results.md", table, header, [row(libraries, task) for task in tasks])
