"""SBX, which is Stable-Baselines3 in JAX."""

from functools import partial
from types import SimpleNamespace

import jax
import sbx
import solving
import work

work.main(*solving.jobs(partial(getattr, sbx), SimpleNamespace(ReLU=jax.nn.relu)))
