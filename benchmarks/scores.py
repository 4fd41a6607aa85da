"""Scores each run of a study by a separate evaluation, and prints a table. Usage: scores.py DIR"""

import statistics
import sys
from collections import defaultdict
from pathlib import Path

import torch

import rainbowx
from rainbowx_core.finding import find_runs

EPISODES = {"FrozenLake-v1": 2_000, "Blackjack-v1": 30_000, "Taxi-v4": 500, "CliffWalking-v1": 2}  # otherwise 100

torch.set_num_threads(1)
rows = defaultdict(list)
for _, folder in find_runs([Path(sys.argv[1])]).runs.values():
    settings = folder.read_start()[0]
    score = rainbowx.evaluate(folder.path, episodes=EPISODES.get(settings.env.id, 100), seed=1)["mean_return"]
    rows[settings.env.id.rpartition(":")[2], settings.run.preset, settings.run.steps].append(score)
print("| Task | Preset | Steps | Median | By seed |\n|---|---|---|---|---|")
for (task, preset, steps), scores in rows.items():
    each = ", ".join(f"{score:.3g}" for score in scores)
    print(
        f"| `{task}` | `{preset}` | {steps // 1000}k | **{statistics.median(scores):.3g}** | {each} |".replace(
            " -", " −"
        ).replace("*-", "*−")
    )
