"""Every command, launcher and agent, and inputs of several kinds. Arguments name the parts to run; by default, all.

Ray is left out, since its head must be started in a network namespace. Its workers are those of `--redis`.
"""

import sys
import time
import timeit
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from harness import RAINBOWX, Command, Redis, scratch_folder

import rainbowx
from rainbowx_core.presets import AGENTS
from rainbowx_core.run_folder import RunFolder, read_records

SPACES = {
    "Vector of 10,000": spaces.Box(-1, 1, (10_000,)),
    "Dict": spaces.Dict(
        map=spaces.Box(0, 9, (9, 9, 3), np.uint8), pose=spaces.Box(-1, 1, (6,)), task=spaces.Discrete(12)
    ),
    "256×256×3 image": spaces.Box(0, 255, (256, 256, 3), np.uint8),
}
VECTOR, STACK = spaces.Box(-1, 1, (8,)), spaces.Box(0, 255, (4, 84, 84), np.uint8)
FOUR = spaces.Discrete(4)
ACTIONS = {"10,000 actions": spaces.Discrete(10_000), "17 continuous actions": spaces.Box(-1, 1, (17,))}


class Replayed(gymnasium.Env):
    """Costs next to nothing itself: it picks from a few observations drawn beforehand."""

    def __init__(self, space, seconds=0, actions=FOUR):
        self.observation_space, self.action_space, self.seconds = space, actions, seconds
        self.observations = [space.sample() for _ in range(4)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observations[0], {}

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        self.steps += 1
        action = int(action.sum()) if isinstance(action, np.ndarray) else action
        return self.observations[action % 4], float(action == self.steps % 4), self.steps == 20, False, {}


def time_training(name, env, space, seconds, settings=None, **options):
    settings = {"replay.min_size": 500, "eval.max_episode_steps": 20, "eval.min_steps": 0} | (settings or {})
    with scratch_folder():
        result = rainbowx.train(env, minutes=seconds / 60, settings=settings, quiet=True, port=0, **options)
        rows = [row for row in read_records(RunFolder(result).metrics) if row["updates"] and row["progress"] < 1]
        first, last = rows[0], rows[-1]
        samples = (last["samples"] - first["samples"]) / (last["wall_seconds"] - first["wall_seconds"])
        act = min(timeit.repeat(partial(result.policy().act, space.sample()), number=20, repeat=5)) / 20
    print(f"| {name} | {samples:,.0f} | {last['bottleneck']} | {act * 1e3:.2f} ms |", flush=True)


def inputs():
    for name, space in SPACES.items():
        time_training(name, partial(Replayed, space), space, 15)
    for name, actions in ACTIONS.items():
        time_training(name, partial(Replayed, VECTOR, actions=actions), VECTOR, 20)
    time_training("Vector of 8, with memory", partial(Replayed, VECTOR), VECTOR, 10, {"agent.memory": True})
    for actors in (1, None):
        time_training(
            f"10 ms a step, {actors or 'default'} actors", partial(Replayed, VECTOR, 0.01), VECTOR, 20, actors=actors
        )
    time_training("Seaquest, with 18 actions", "seaquest", STACK, 18)
    time_training("Seaquest, with memory", "seaquest", STACK, 18, {"agent.memory": True})
    time_training("Seaquest, `atari-100k`", "seaquest", STACK, 15, preset="atari-100k")


def sleep_once():
    seconds = iter([30])
    return lambda progress: time.sleep(next(seconds, 0))


def launchers():
    with scratch_folder() as folder:
        redis = Redis(folder)
        try:
            kinds = {"Vector of 8": {}, "Vector of 8, `--redis`": {"redis": redis.url}}
            kinds["With an idle callback"] = {"callbacks": [id]}
            kinds["With a callback that sleeps for 30 s"] = {"callbacks": [sleep_once()]}
            for name, options in kinds.items():
                time_training(name, partial(Replayed, VECTOR), VECTOR, 10, **options)
        finally:
            redis.kill()


def agents():
    for agent in AGENTS:
        time_training(f"`{agent}`, serial", partial(Replayed, VECTOR), VECTOR, 4.5, agent=agent, serial=True)


def commands():
    lines = ("--help", "train CartPole-v1 --steps 2000 --out run", "resume run --steps 3000", "eval run")
    with scratch_folder() as folder:
        for line in (*lines, "export run --onnx policy.onnx", "report run"):
            start = time.monotonic()
            Command([*RAINBOWX, *line.split()], folder).succeeds()
            print(f"| `{line}` | {time.monotonic() - start:.1f} s |", flush=True)


for part in (inputs, launchers, agents, commands):
    if part.__name__ in sys.argv or len(sys.argv) == 1:
        part()
