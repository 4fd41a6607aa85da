"""Tells one environment from another by what it does, where it has no name to go by."""

import hashlib
import time
from contextlib import closing

import numpy as np

from rainbowx_actors.envs.source import GymSource
from rainbowx_actors.envs.vector import make_vector
from rainbowx_core.spec import Spec

COPIES = 6  # that must all agree, so that what is random is not taken for a difference
LENGTHS = (16, 64, 256, 1024)  # steps, after each of which a digest is noted
COPY_SECONDS = 0.015  # of steps
PATIENCE_SECONDS = 2


def take_fingerprint(source: GymSource, spec: Spec, step_seconds: float) -> list[str]:
    """Digests of seeded random play, for as long as time allows. None at all unless fresh copies repeat it exactly."""
    steps = max((length for length in LENGTHS if length * step_seconds <= COPY_SECONDS), default=0)
    if not steps:
        return []
    spec = spec.binned(None)  # agent.bins is no part of the environment
    deadline, first = time.monotonic() + PATIENCE_SECONDS, _play(source, spec, steps)
    agree = all(time.monotonic() < deadline and _play(source, spec, steps) == first for _ in range(COPIES - 1))
    return first if agree else []


def differ(one: list[str], other: list[str]) -> bool:
    """As far as both go."""
    return any(ours != theirs for ours, theirs in zip(one, other, strict=False))


def _play(source: GymSource, spec: Spec, steps: int) -> list[str]:
    rng, digest, noted = np.random.default_rng(0), hashlib.blake2b(digest_size=8), []
    with closing(make_vector(source, 1, rng, spec)) as envs:
        frames = envs.reset(rng)
        for number in range(1, steps + 1):
            digest.update(frames.tobytes())
            step = envs.step(spec.random_actions(frames, rng))
            frames = step.frames
            digest.update(step.rewards.astype(np.float32).tobytes() + step.ended.tobytes())
            if number in LENGTHS:
                noted.append(digest.hexdigest())
    return noted
