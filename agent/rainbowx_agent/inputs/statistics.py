"""The centre and the spread of each element of an observation, whatever sentinels and outliers it holds.

Both come from a sample of the element's distinct values. There a sentinel counts once, however common it is,
and so does a rare value.
"""

import numpy as np

SAMPLE_VALUES = 2**20  # for all elements together
GAP = 20  # a value this many times further from the median than the one before it starts the outliers
REACH = 3  # and so does one this many times further than nine in ten of the rest

_EMPTY = np.uint64(2**64 - 1)
_OFFSET, _FACTOR = np.uint64(0x2545F4914F6CDD1D), np.uint64(0x9E3779B97F4A7C15)
_INVERSE = np.uint64(pow(int(_FACTOR), -1, 2**64))


class RobustStatistics:
    """Keeps the values with the lowest hashes. That is an even sample of the distinct ones, and needs no randomness.

    The hash can be undone, so only hashes are kept. Every array is changed in place.
    """

    def __init__(self, size: int) -> None:
        self.hashes = np.full((size, min(max(SAMPLE_VALUES // size, 16), 512)), _EMPTY)
        self.low, self.high, self.spread, self.centre, self.count = self.figures = np.zeros((5, size))

    @np.errstate(all="ignore")
    def add(self, rows: np.ndarray) -> None:
        """`rows` is [count, size]."""
        rows = rows + np.float64(0)  # also makes -0 equal to 0
        changed = self._merge((rows.T.view(np.uint64) + _OFFSET) * _FACTOR)
        if len(changed):
            self.low[changed], self.high[changed], self.spread[changed] = _describe(self.hashes[changed])
        # The mean of the inliers, so that a feature which is mostly 0 stays near 0.
        inside = (rows >= self.low) & (rows <= self.high)
        self.count += inside.sum(0)
        self.centre += np.where(inside, rows - self.centre, 0).sum(0) / np.maximum(self.count, 1)
        self.centre.clip(self.low, self.high, out=self.centre)

    def _merge(self, hashes: np.ndarray) -> np.ndarray:
        """Returns the elements whose sample has changed."""
        open_to = np.flatnonzero(hashes.min(1) < self.hashes[:, -1])
        before = self.hashes[open_to]
        merged = np.sort(np.concatenate([before, hashes[open_to]], 1))
        merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = _EMPTY
        self.hashes[open_to] = after = np.sort(merged)[:, : before.shape[1]]
        return open_to[(after != before).any(1)]


def _describe(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lowest and the highest inlier of each row of a sample, and the inliers' standard deviation."""
    held = hashes != _EMPTY
    values = np.sort(np.where(held, (hashes * _INVERSE - _OFFSET).view(np.float64), np.inf))
    rows, ranks, count = np.arange(len(values)), np.arange(values.shape[1]), held.sum(1)
    offsets = values - values[rows, (count - 1) // 2, None]
    distances = np.sort(np.abs(offsets))
    # The nearer half are inliers in any case, and so are two values at least.
    at_gap = (distances[:, 1:] > GAP * distances[:, :-1]) & (ranks[:-1] >= np.maximum((count - 1) // 2, 1)[:, None])
    last = np.minimum(np.where(at_gap.any(1), at_gap.argmax(1), len(ranks)), count - 1)
    reach = np.minimum(distances[rows, last], REACH * distances[rows, (9 * last + 9) // 10])[:, None]
    inside = np.abs(offsets) <= reach
    spread = reach[:, 0] * np.std(offsets / np.where(reach > 0, reach, 1), 1, where=inside)  # no square overflows
    return values.min(1, where=inside, initial=np.inf), values.max(1, where=inside, initial=-np.inf), spread
