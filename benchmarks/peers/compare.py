"""rainbowx beside its peers, on the same work. Writes the tables on the performance page.

The libraries take turns for some rounds, and each figure is the median, because a shared machine's speed drifts.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import work
from environments import bench, peer, write_table

from rainbowx_actors.envs.source import find_source
from rainbowx_actors.envs.vector import make_vector
from rainbowx_core.settings import EnvSettings

ROUNDS = 3
GAMES = ("breakout", "seaquest", "battle_zone", "double_dunk", "enduro")
SAME_WORK = ("--seconds", work.SECONDS, "--set=run.preset=atari")  # whose network is the peers'
TRAINING = (
    f"--seconds={work.TRAINING_SECONDS}",
    f"--set=learner.batch_size={work.TRAINING_BATCH}",
    f"--set=replay.samples_per_insert={work.SAMPLES_PER_STEP}",
)
NAMES = {"ours": "rainbowx", "tianshou": "Tianshou", "rllib": "RLlib", "cpprb": "cpprb", "reverb": "Reverb"}
ROWS = {
    "acting": "Acting on one core, steps/s",
    "training": "Training, samples/s",
    "samples_per_second": "Replay, samples/s",
    "bytes_per_transition": "Replay, bytes per transition",
}


def record_pong(path):
    rng = np.random.default_rng(0)
    envs = make_vector(find_source(EnvSettings(id="pong")), work.ENVS, rng)
    envs.reset(rng)
    np.save(
        path, [envs.step(rng.integers(6, size=(work.ENVS, 1))).frames.reshape(-1, 84, 84).copy() for _ in range(256)]
    )


def measure(frames):
    figures = defaultdict(lambda: defaultdict(list))

    def note(library, **values):
        print(library, values, file=sys.stderr, flush=True)
        for row in ROWS.keys() & values.keys():
            figures[row][library].append(values[row])

    for turn in range(ROUNDS):
        far_behind = turn == 0  # these are timed once
        note("ours", acting=bench("actor", *SAME_WORK, cores=1)["env_steps_per_second"])
        for name in ("tianshou", *["rllib"] * far_behind):
            note(name, acting=peer(name, "acting", cores=1))
        note("ours", training=bench("pipeline", *SAME_WORK, *TRAINING)["samples_per_second"])
        for name in ("tianshou", *["rllib"] * far_behind):
            note(name, training=peer(name, "training"))
        note("ours", **bench("replay", *SAME_WORK))
        for name in ("cpprb", *["tianshou", "reverb", "rllib"] * far_behind):
            note(name, **peer(name, "replay", frames))
    return {row: {name: statistics.median(values) for name, values in figures[row].items()} for row in ROWS}


def cells(row, figures):
    def cell(name):
        if name not in figures:
            return ""
        lead = figures["ours"] / figures[name]
        shown = f"{float(f'{figures[name]:.3g}'):,.0f}"
        return f"**{shown}**" if name == "ours" else f"{shown} ({1 / lead if 'bytes' in row else lead:.1f}×)"

    return [ROWS[row], *map(cell, NAMES)]


with tempfile.TemporaryDirectory() as folder:
    record_pong(Path(folder, "pong.npy"))
    medians = measure(Path(folder, "pong.npy"))
write_table("performance.md", "peers", ["Pong", *NAMES.values()], [cells(*pair) for pair in medians.items()])

theirs = medians["bytes_per_transition"]["tianshou"]  # the same for every game
sizes = [bench("replay", "--env", game, "--seconds", 0.1)["bytes_per_transition"] for game in GAMES]
rows = [["Bytes per transition", *(f"{size:,.0f}" for size in sizes)]]
rows.append(["Share of Tianshou's", *(f"{size / theirs:.0%}" for size in sizes)])
write_table("performance.md", "games", ["", *(f"`{game}`" for game in GAMES)], rows)
