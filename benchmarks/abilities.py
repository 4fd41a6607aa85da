"""Steps and processor time until tasks that need memory or several dimensions are solved, in serial runs.

Usage: abilities.py [gru | forgetful] [TASK]... `gru` puts a GRU in the place of the core, and `forgetful` has none.
RepeatFirst needs `pip install popgym`.
"""

import sys
import tempfile
import time
from functools import partial

import tasks
import torch

import rainbowx
from rainbowx_agent import memory, network

SEEDS, MOST_STEPS = (100, 101, 102), 200_000
REMEMBERED = {
    "cue-10": (partial(tasks.Cue, 10), 0.95),
    "cue-50": (partial(tasks.Cue, 50), 0.95),
    "cue-200": (partial(tasks.Cue, 200), 0.95),
    "noisy-cue": (partial(tasks.Cue, 50, lead=5, noise=1.0), 0.95),
    "cartpole": (tasks.cartpole_without_velocities, 475),
    "repeat-first": (tasks.repeat_first, 0.95),
    "minigrid": (tasks.minigrid_memory, 0.85),
}
TASKS = REMEMBERED | {"dials": (tasks.Dials, 0.95), "agree": (tasks.Agree, 0.95)}


class GRU(memory.Memory):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cell = torch.nn.GRUCell(self.cell.in_features, self.units)

    def recur(self, inputs, begun, past):
        states = [past.state]
        for step, goes_on in zip(inputs.chunk(past.steps), begun.chunk(past.steps), strict=True):
            states.append(self.cell(step, states[-1] * goes_on))
        return torch.cat(states[1:])


def attempt(name, seed):
    make, goal = TASKS[name]
    forgetful = "forgetful" in sys.argv
    settings = {"agent.memory": name in REMEMBERED and not forgetful}
    limits = {"steps": 10_000} if forgetful else {"until_return": goal, "steps": MOST_STEPS}
    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        run = rainbowx.train(make, out=out, seed=seed, settings=settings, serial=True, quiet=True, port=0, **limits)
        seconds = time.process_time() - start
        score = rainbowx.evaluate(out, env=make, episodes=200, seed=1)["mean_return"]
    return f"{score:.3g} at {run.env_steps / 1000:.0f}k, {seconds:.0f} s"


if "gru" in sys.argv:
    network.Memory = GRU
for task in [name for name in TASKS if name in sys.argv] or TASKS:
    print(f"| {task} | {' | '.join(attempt(task, seed) for seed in SEEDS)} |", flush=True)
