"""Tries the environment once, before any worker starts."""

import time
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import zstandard

from rainbowx_actors.envs import history
from rainbowx_actors.envs.source import AtariGame, Source
from rainbowx_actors.envs.vector import AtariVector, GymVector, Vector
from rainbowx_agent.process_state import OwnGenerators
from rainbowx_core.errors import blame
from rainbowx_core.spec import Spec

STEPS = 64
LONG_STEPS = 256  # while it looks for a terminal state


@dataclass(frozen=True)
class Probe:
    spec: Spec
    atari: bool
    step_seconds: float
    waits: bool  # its steps are slow, and mostly not on this process's processor
    compressed_frame_bytes: float
    revisits: bool = False  # random play keeps seeing the same few observations
    shaped: bool = False  # it gets another reward at most steps, and reaches no terminal state
    max_episode_steps: int | None = None
    reward_threshold: float | None = None
    registered_id: str | None = None
    counts_resets: bool = False  # so fresh copies would all begin with the same episodes
    reward_wrappers: tuple[str, ...] = ()  # those that may change the rewards


def probe(source: Source, spec: Spec | None = None) -> Probe:
    """Play some random steps, for half a second at most. Raises whatever an actor would raise on them.

    `spec` is that of a run which exists. What it was begun with is not refused.
    """
    rng = np.random.default_rng(0)
    if isinstance(source, AtariGame):
        with closing(AtariVector(source, 1)) as game:
            return replace(_play(game, rng), max_episode_steps=source.arguments["max_num_frames_per_episode"] // 4)
    with OwnGenerators(), closing(GymVector(source, 1, rng, spec)) as envs, blame("The environment"):
        (env,) = envs.envs
        first, second = history.start_afresh(env), history.start_afresh(env)
        found = _play(envs, rng)
        if spec is None:
            history.refuse_running_statistics(second, history.start_afresh(env))
        if known := env.spec:
            found = replace(found, max_episode_steps=known.max_episode_steps, reward_threshold=known.reward_threshold)
            found = replace(found, registered_id=known.id)
        changers = history.reward_wrappers(env)
        return replace(found, counts_resets=history.counts_resets(first, second), reward_wrappers=changers)


def _play(envs: Vector, rng: np.random.Generator) -> Probe:
    frames, terminated = [envs.reset(rng).copy()], False
    rewards: set[float] = set()
    start, computed = time.perf_counter(), time.process_time()

    def is_shaped() -> bool:
        return len(frames) > 8 and len(rewards) > len(frames) / 2 and not terminated

    while len(frames) <= (LONG_STEPS if is_shaped() else STEPS) and time.perf_counter() - start < 0.5:
        step = envs.step(envs.spec.random_actions(frames[-1], rng))
        frames.append(step.frames.copy())
        rewards.add(step.rewards[0])
        terminated = terminated or bool(step.terminated[0])
    step_seconds = (time.perf_counter() - start) / max(1, len(frames) - 1)
    waits = step_seconds > 0.005 and time.process_time() - computed < 0.1 * (time.perf_counter() - start)
    compressed = len(zstandard.compress(np.concatenate(frames).data, 1)) / len(frames)
    revisits = len(frames) > 32 and len({frame.tobytes() for frame in frames}) <= len(frames) / 2
    return Probe(envs.spec, isinstance(envs, AtariVector), step_seconds, waits, compressed, revisits, is_shaped())
