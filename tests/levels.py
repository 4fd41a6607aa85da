"""An environment to hook into, and callbacks and losses for it. Workers import this module by name."""

import os

import numpy as np

import toys


class Levels(toys.Bandit):
    """One step, in which the action `right` pays the level."""

    def __init__(self, level=1, right=1, more=None, book=None):
        super().__init__()
        self.level, self.right, self.more, self.book = level, right, more or {}, book
        self.info = {}

    def promote(self, by=1):
        self.level += by

    def reset(self, *, seed=None, options=None):
        self.info.clear()  # as if it kept one dictionary for good
        return super().reset(seed=seed)

    def step(self, action):
        if self.book:
            with open(self.book, "a") as file:
                file.write(f"{os.getpid()} {self.level}\n")
        self.info |= {"is_success": np.bool_(action == self.right), "level": self.level, "note": "text"} | self.more
        return np.zeros(1, np.float32), float(self.level * (action == self.right)), True, False, self.info


def climb(progress):
    """Two calls that must come once each, and in order; then it waits to see them."""
    if not (progress.path / "calls.jsonl").exists():
        progress.call_envs("promote", 2)
        progress.call_envs("promote", by=4)
    if progress.metrics.get("info/level") == 7 and (progress.path / "enough").exists():
        progress.stop()


def doubled(batch):
    """Its fixed point is twice the reward, where the usual loss's is the reward."""
    error = batch.q_taken - 2 * batch.q_target
    return error.square(), error.abs(), {"reward": batch.reward, "<b>": batch.outputs.new_full((), 5)}
