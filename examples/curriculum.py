"""Lengthens a corridor whenever the agent has mastered it, and judges the agent on the longest."""

import gymnasium
import numpy as np

import rainbowx

LONGEST = 12


class Corridor(gymnasium.Env):
    """Each cell shows which of four doors leads on. A wrong one ends the episode, and only the far end pays."""

    observation_space = gymnasium.spaces.Box(0, 1, (5,), np.float32)
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, length=2):
        self.length = length

    def set_length(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.began_with = self.length
        return self.observe(), {}

    def step(self, action):
        right = action == self.door
        self.left -= right
        info = {"is_success": self.left == 0, "length": self.began_with}
        return self.observe(), float(self.left == 0), self.left == 0 or not right, False, info

    def observe(self):
        self.door = self.np_random.integers(4)
        return np.array([*np.eye(4)[self.door], self.left / LONGEST], np.float32)


def promote(progress):
    """It goes by the metrics alone, so it carries on rightly after a resume."""
    length = progress.metrics.get("info/length", 0)
    if progress.metrics.get("info/is_success", 0) > 0.5 and length < LONGEST:
        progress.call_envs("set_length", min(round(2 * length), LONGEST))
    if length == LONGEST and progress.metrics.get("eval_info/is_success", 0) > 0.95:
        progress.stop()


if __name__ == "__main__":
    result = rainbowx.train(Corridor, callbacks=[promote], settings={"eval.kwargs.length": LONGEST}, steps=50_000)
    print(f"Ended by {result.stop_reason}:", rainbowx.evaluate(result, env=Corridor)["info"])
