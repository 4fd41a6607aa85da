"""Finds the way to actions that have not been tried, for environments whose observations recur."""

import zlib

import numpy as np

from rainbowx_core.spec import Spec

CELLS = 2**20  # observations × actions. Observations that share a row only look more familiar than they are.


class Novelty:
    """For each observation and action, an estimate of the steps from there to something untried.

    It starts at 0, and each step sets it to one more than the best of where that led (Koenig and Simmons 1993).
    It only chooses actions. No reward is added, so the values that are learnt stay those of the task.
    """

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.distances = np.zeros((CELLS // spec.actions, spec.actions), np.int32)

    def actions(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Ties are broken at random."""
        distances = self._of_legal(frames)
        return self.spec.branches.best(-distances - rng.random(distances.shape))

    def record(self, frames: np.ndarray, actions: np.ndarray, next_frames: np.ndarray) -> None:
        """An ending leads to the next episode's first frame."""
        places = self._rows(frames)[:, None], actions + self.spec.branches.starts
        self.distances[places] = 1 + self._of_legal(next_frames).min(1, keepdims=True)

    def _rows(self, frames: np.ndarray) -> np.ndarray:
        return np.array([zlib.crc32(frame) for frame in frames], np.int64) % len(self.distances)

    def _of_legal(self, frames: np.ndarray) -> np.ndarray:
        distances = self.distances[self._rows(frames)]
        return np.where(self.spec.legal(frames), distances, np.inf) if self.spec.masked else distances
