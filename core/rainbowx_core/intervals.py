"""How sure a mean is."""

import math
from typing import Any

import numpy as np


def margin(sample: Any, quantile: float) -> float:
    """How far the true mean may be from that of `sample`, by Student's t. Needs two values."""
    from scipy.special import stdtrit  # slow to import, and most processes never need it

    return float(stdtrit(len(sample) - 1, quantile) * np.std(sample, ddof=1) / math.sqrt(len(sample)))
