"""Opens whichever kind of vector suits an environment."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rainbowx_actors.envs.atari import AtariVector
from rainbowx_actors.envs.copies import Copies
from rainbowx_actors.envs.pool import Pool
from rainbowx_actors.envs.source import AtariGame, Source
from rainbowx_actors.envs.step import Vector
from rainbowx_agent.process_state import seed_globals
from rainbowx_core.errors import RainbowxError
from rainbowx_core.spec import Spec


def make_vector(
    source: Source, count: int, rng: np.random.Generator, spec: Spec | None = None, threads: int = 1, **extra: Any
) -> Vector:
    """A vector environment of the user's has its own count. `spec` is that of the run, if it has begun.

    Only Atari games have a use for `threads`.
    """
    if isinstance(source, AtariGame):
        return AtariVector(source, count, threads, **extra)
    with ExitStack() as made:
        envs: list[Any] = []
        while len(envs) < count and not (envs and isinstance(envs[0], VectorEnv)):
            seed_globals(rng)  # each time, since the module or the last constructor may have seeded them
            try:
                envs.append(source.make(**extra))
            except RainbowxError as error:
                if spec and not (extra or source.settings.max_instances or "max_instances" in str(error)):
                    raise RainbowxError(
                        f"{error}. If only so many can exist at once, set env.max_instances."
                    ) from error
                raise
            made.callback(source.close, envs[-1])
        vector = Pool(source, envs[0], rng, spec) if isinstance(envs[0], VectorEnv) else Copies(source, envs, spec)
        made.pop_all()
    return vector
