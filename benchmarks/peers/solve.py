"""Seconds from launch to a solved task, ours against Stable-Baselines3's DQN. Writes the table on the results page.

Finished runs are kept in the peers' folder, and skipped when this is started again.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
from environments import FOLDER, last_json, peer, write_table

TASKS = ("CartPole-v1", "Acrobot-v1", "LunarLander-v3")
RAINBOWX = [sys.executable, "-m", "rainbowx"]


def rainbowx(env, seed):
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        subprocess.run([*RAINBOWX, "train", env, f"--seed={seed}", "--out", folder], capture_output=True, check=True)
        seconds, summary = time.monotonic() - start, json.loads(Path(folder, "summary.json").read_text())
        score = last_json([*RAINBOWX, "eval", folder, "--json"])["mean_return"]
    solved = summary["stop_reason"] == "until_return" and score >= gymnasium.spec(env).reward_threshold
    return {"solved": solved, "seconds": seconds, "steps": summary["env_steps"], "score": score}


def sb3(env, seed):
    return peer("sb3", "solve", env, seed, cores=1)  # it is slower on two threads


def result(library, env, seed):
    path = FOLDER / f"solve-{library.__name__}-{env}-{seed}.json"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        path.write_text(json.dumps(library(env, seed)))
        print(path.stem, path.read_text(), flush=True)
    return json.loads(path.read_text())


def row(env):
    cells, medians = [f"`{env}`"], []
    for runs in zip(*([result(library, env, seed) for library in (rainbowx, sb3)] for seed in range(5)), strict=True):
        medians.append(statistics.median(run["seconds"] for run in runs))
        each = ", ".join(f"{run['seconds']:.0f}{'' if run['solved'] else '✗'}" for run in runs)
        cells += [
            f"**{medians[-1]:.1f}** ({each})",
        ]
    return [*cells, f"{medians[0] / medians[1]:.2f}"]


if __name__ == "__main__":
    header = ["Task", "rainbowx", "Stable-Baselines3", "Share of its time"]
    write_table("results.md", "solve", header, [row(env) for env in TASKS])
