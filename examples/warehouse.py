"""An environment of your own, with a Dict observation and an action mask.

Train it from this folder with `rainbowx train warehouse:Warehouse-v0`, or run this file to use the Python API.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Warehouse(gymnasium.Env):
    """A robot drives to a parcel. Each move costs 1 and the parcel pays 20. It may not drive into a wall."""

    def __init__(self, size: int = 6) -> None:
        self.size = size
        place = spaces.Box(0, size - 1, (2,), np.int64)
        self.observation_space = spaces.Dict(robot=place, parcel=place)
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.robot, self.parcel = (np.array(divmod(cell, self.size)) for cell in cells)
        return self._observe()

    def step(self, action):
        self.robot = self.robot + MOVES[action]
        found = bool((self.robot == self.parcel).all())
        observation, info = self._observe()
        return observation, 20.0 if found else -1.0, found, False, info

    def _observe(self):
        targets = self.robot + MOVES
        mask = ((targets >= 0) & (targets < self.size)).all(axis=1)
        return {"robot": self.robot, "parcel": self.parcel}, {"action_mask": mask}


gymnasium.register("Warehouse-v0", entry_point=Warehouse, max_episode_steps=50, reward_threshold=16)

if __name__ == "__main__":
    import rainbowx

    result = rainbowx.train(lambda: gymnasium.wrappers.TimeLimit(Warehouse(), 50), until_return=16, steps=100_000)
    policy = rainbowx.load(result)
    observation, info = Warehouse().reset(seed=0)
    print(observation, "->", policy.act(observation, info["action_mask"]), policy.q_values(observation))
