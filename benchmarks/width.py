"""Training speed on observations of several kinds, and the time of one `policy.act`."""

import timeit
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from harness import scratch_folder

import rainbowx
from rainbowx_core.run_folder import RunFolder, read_records

SPACES = {
    "vector of 8": spaces.Box(-1, 1, (8,)),
    "vector of 10,000": spaces.Box(-1, 1, (10_000,)),
    "Dict": spaces.Dict(
        map=spaces.Box(0, 9, (9, 9, 3), np.uint8), pose=spaces.Box(-1, 1, (6,)), task=spaces.Discrete(12)
    ),
    "256×256×3 image": spaces.Box(0, 255, (256, 256, 3), np.uint8),
}


class Replayed(gymnasium.Env):
    """Costs next to nothing itself: it picks from a few observations drawn beforehand."""

    action_space = spaces.Discrete(4)

    def __init__(self, space):
        self.observation_space = space
        self.observations = [space.sample() for _ in range(4)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observations[0], {}

    def step(self, action):
        self.steps += 1
        return self.observations[action], float(action == self.steps % 4), self.steps == 50, False, {}


for name, space in SPACES.items():
    with scratch_folder():
        result = rainbowx.train(partial(Replayed, space), minutes=0.35, settings={"replay.min_size": 500}, quiet=True)
        first, *_, last = (
            row for row in read_records(RunFolder(result).metrics) if row["updates"] and row["progress"] < 1
        )
        steps, samples = (
            (last[key] - first[key]) / (last["wall_seconds"] - first["wall_seconds"])
            for key in ("env_steps", "samples")
        )
        act = min(timeit.repeat(partial(result.policy().act, space.sample()), number=100, repeat=5)) / 100
        print(
            f"{name}: {steps:,.0f} steps/s, {samples:,.0f} samples/s ({last['bottleneck']}); act {act * 1e6:,.0f} µs",
            flush=True,
        )
