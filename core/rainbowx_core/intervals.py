"""How sure a mean is."""

import math
from typing import Any

import numpy as np

RESAMPLES = 2_000


def margin(sample: Any, quantile: float) -> float:
    """How far the true mean may be from that of `sample`, by Student's t. Needs two values."""
    from scipy.special import stdtrit  # slow to import, and most processes never need it

    return float(stdtrit(len(sample) - 1, quantile) * np.std(sample, ddof=1) / math.sqrt(len(sample)))


def interquartile_mean(samples: np.ndarray) -> np.ndarray:
    """Along the last axis, without the lowest and the highest quarter, rounded down (Agarwal et al. 2021)."""
    count = samples.shape[-1]
    return np.sort(samples)[..., count // 4 : count - count // 4].mean(-1)


def bootstrap(*strata: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The interquartile mean of all samples, and its 95% percentile interval. Each stratum is [..., samples].

    Samples are redrawn within their stratum, as runs are within their environment.
    """
    arrays, rng = [np.asarray(stratum, float) for stratum in strata], np.random.default_rng(0)
    redrawn = [array[..., rng.integers(array.shape[-1], size=(RESAMPLES, array.shape[-1]))] for array in arrays]
    low, high = np.quantile(interquartile_mean(np.concatenate(redrawn, -1)), (0.025, 0.975), axis=-1)
    return interquartile_mean(np.concatenate(arrays, -1)), low, high
