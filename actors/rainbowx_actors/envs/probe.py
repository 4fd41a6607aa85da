"""Tries the environment once, before any worker starts."""

import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import zstandard

from rainbowx_actors.envs.source import Source
from rainbowx_actors.envs.vector import AtariVector, make_vector
from rainbowx_core.spec import Spec


@dataclass(frozen=True)
class Probe:
    spec: Spec
    atari: bool
    step_seconds: float
    waits: bool  # its steps are slow, and mostly not on this process's processor
    compressed_frame_bytes: float
    max_episode_steps: int | None
    reward_threshold: float | None


def probe(source: Source) -> Probe:
    """Play up to 64 random steps, or half a second. Raises whatever an actor would raise on them."""
    rng = np.random.default_rng(0)
    with closing(make_vector(source, 1)) as envs:
        frames = [envs.reset(rng).copy()]
        start, computed = time.perf_counter(), time.process_time()
        while len(frames) <= 64 and time.perf_counter() - start < 0.5:
            frames.append(envs.step(envs.spec.random_actions(frames[-1], rng)).frames.copy())
        step_seconds = (time.perf_counter() - start) / max(1, len(frames) - 1)
        waits = step_seconds > 0.005 and time.process_time() - computed < 0.1 * (time.perf_counter() - start)
        compressed = len(zstandard.compress(np.concatenate(frames).data, 1)) / len(frames)
        if isinstance(envs, AtariVector):
            steps = source.arguments["max_num_frames_per_episode"] // 4  # type: ignore[union-attr]
            return Probe(envs.spec, True, step_seconds, waits, compressed, steps, None)
        registered = envs.envs[0].spec
        limits = (registered.max_episode_steps, registered.reward_threshold) if registered else (None, None)
        return Probe(envs.spec, False, step_seconds, waits, compressed, *limits)
