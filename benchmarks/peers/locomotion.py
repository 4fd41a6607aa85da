"""Scores on MuJoCo's Hopper and HalfCheetah after 10 minutes of one core, beside PPO and SAC.

Usage: locomotion.py [AGENT:SEED]... such as rainbowx:100 or "SBX SAC:101". With none, all run on three seeds, which
takes five hours. It needs `pip install "gymnasium[mujoco]"`. Finished runs are kept in the peers' folder.
"""

import json
import statistics
import sys
import tempfile
import time

from environments import FOLDER, kept, peer, write_table
from solve import SEEDS, TABLES

import rainbowx

ENVS, SECONDS, EPISODES = ("Hopper-v5", "HalfCheetah-v5"), 600, 20
AGENTS = ["rainbowx", *(name for names in TABLES["continuous"][0] for name in names)]


def ours(env, seed):
    deadline = time.process_time() + SECONDS

    def stop(progress):
        if time.process_time() >= deadline:
            progress.stop()

    with tempfile.TemporaryDirectory() as out:
        options = {"serial": True, "quiet": True, "port": 0, "settings": {"eval.enabled": False}}
        run = rainbowx.train(env, out=out, seed=seed, steps=10**9, callbacks=[stop], **options)
        return {"score": rainbowx.evaluate(out, episodes=EPISODES)["mean_return"], "steps": run.env_steps}


def measure(agent, env, seed):
    library, _, algorithm = agent.lower().partition(" ")
    job = "score", algorithm.upper(), env, seed, SECONDS, EPISODES
    kept(f"locomotion-{agent}-{env}-{seed}", lambda: peer(library, *job, cores=1) if algorithm else ours(env, seed))


def cell(agent, env):
    runs = [json.loads(path.read_text()) for path in sorted(FOLDER.glob(f"locomotion-{agent}-{env}-*.json"))]
    if not runs:
        return ""
    steps = statistics.median(run["steps"] for run in runs)
    return f"{'; '.join(f'{run["score"]:,.0f}' for run in runs)} at {steps / 1000:,.0f}k"


if __name__ == "__main__":
    for wanted in sys.argv[1:] or [f"{agent}:{seed}" for seed in SEEDS for agent in AGENTS]:
        agent, seed = wanted.split(":")
        for env in ENVS:
            measure(agent, env, int(seed))
    write_table(
        "results.md", "locomotion", ["", *ENVS], [[each, *(cell(each, env) for env in ENVS)] for each in AGENTS]
    )
