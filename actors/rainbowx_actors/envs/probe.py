"""Tries the environment once, before any worker starts."""

import gc
import statistics
import sys
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import zstandard

from rainbowx_actors.envs import history
from rainbowx_actors.envs.copies import Copies
from rainbowx_actors.envs.fingerprint import take_fingerprint
from rainbowx_actors.envs.pool import Pool, is_envpool
from rainbowx_actors.envs.source import AtariGame, GymSource, Source
from rainbowx_actors.envs.step import Vector
from rainbowx_actors.envs.vector import make_vector
from rainbowx_core.errors import blame
from rainbowx_core.imports import UNNAMED
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec

STEPS = 64
LONG_STEPS = 256  # while it looks for a terminal state
USUAL_EPISODE = 500  # steps, where none is seen to end
SLOW_MAKE_SECONDS = 0.5
IMPORT_SECONDS = 10  # of a constructor's time that its imports might explain


@dataclass(frozen=True)
class Probe:
    spec: Spec
    atari: bool
    step_seconds: float = 0  # of one copy, with its share of the resets
    waits: bool = False  # its steps are slow, and mostly not on this process's processor
    compressed_frame_bytes: float = 0
    revisits: bool = False  # random play keeps seeing the same few observations
    shaped: bool = False  # it gets another reward at most steps, and reaches no terminal state
    max_episode_steps: int | None = None
    reward_threshold: float | None = None
    registered_id: str | None = None
    counts_resets: bool = False  # so fresh copies would all begin with the same episodes
    conditions: dict[str, Any] = field(default_factory=dict)  # its part of a score's protocol
    pool_size: int | None = None  # the copies in it, if it is a vector environment
    make_seconds: float = 0
    fingerprint: list[str] = field(default_factory=list)  # if it has no name
    held_out: Probe | None = None

    @property
    def scored(self) -> Probe:
        """Of the environment that evaluations play."""
        return self.held_out or self

    @property
    def slow_to_make(self) -> bool:
        """An Atari game is so only on a busy machine, which must not change its recipe."""
        return self.make_seconds > SLOW_MAKE_SECONDS and not self.atari

    def protocol(self, settings: Settings) -> dict[str, Any]:
        """The conditions that a score was earned under."""
        facts = {"env": settings.scored_env.id, "rewards": "raw", "noise": "off", "epsilon": settings.eval.epsilon}
        return facts | {"max_episode_steps": settings.eval.max_episode_steps} | self.scored.conditions


def probe(source: Source, spec: Spec | None = None) -> Probe:
    """Play some random steps, for half a second at most. Raises whatever an actor would raise on them.

    `spec` is that of a run which exists. What it was begun with is not refused.
    """
    rng, modules, start = np.random.default_rng(0), len(sys.modules), time.perf_counter()
    with closing(make_vector(source, 1, rng, spec)) as envs:
        make_seconds, imported = time.perf_counter() - start, len(sys.modules) > modules
        found = _try_out(source, envs, rng, new=spec is None)
        kind = found.registered_id or type(_outermost(envs).unwrapped).__name__ if not found.atari else ""
    del envs
    if imported and SLOW_MAKE_SECONDS < make_seconds < IMPORT_SECONDS:
        gc.collect()  # it may hold what a second one needs
        start = time.perf_counter()
        with closing(make_vector(source, 1, rng, found.spec)):
            make_seconds = time.perf_counter() - start
    if isinstance(source, GymSource) and source.settings.id == UNNAMED:
        steps_cost = found.step_seconds * (found.pool_size or 1)
        scarce = source.settings.max_instances or make_seconds > SLOW_MAKE_SECONDS
        found = replace(
            found, fingerprint=[kind, *([] if scarce else take_fingerprint(source, found.spec, steps_cost))]
        )
    return replace(found, make_seconds=make_seconds)


def survey(source: Source, envs: Vector) -> Probe:
    """What two resets show, which is all that scoring needs."""
    if isinstance(source, AtariGame):
        conditions = {"game": source.rom, "frame_skip": 4, "fire_on_reset": True, "lives": "all"} | source.arguments
        limit = source.arguments["max_num_frames_per_episode"] // 4
        return Probe(envs.spec, True, max_episode_steps=limit, conditions=conditions)
    first, second = _start_afresh(envs)[0], _start_afresh(envs)[0]
    return _describe(source, envs, history.counts_resets(first, second))


def _try_out(source: Source, envs: Vector, rng: np.random.Generator, new: bool) -> Probe:
    if isinstance(source, AtariGame):
        return _play(survey(source, envs), envs, envs.reset(rng), 0, rng)
    first, start = _start_afresh(envs)[0], time.perf_counter()
    second, frames = _start_afresh(envs)
    reset_seconds = time.perf_counter() - start
    found = _play(_describe(source, envs, history.counts_resets(first, second)), envs, frames, reset_seconds, rng)
    if new and history.may_keep_statistics(_outermost(envs)):
        history.refuse_running_statistics(second, _start_afresh(envs)[0])
    return found


def _outermost(envs: Vector) -> Any:
    assert isinstance(envs, Copies | Pool)
    return envs.env if isinstance(envs, Pool) else envs.envs[0]


def _start_afresh(envs: Vector) -> tuple[list[history.Look], np.ndarray]:
    frames: list[np.ndarray] = []
    with blame("The environment"):
        looks = history.look_inside(_outermost(envs), lambda: frames.append(envs.reset(np.random.default_rng(0))))
    return looks, frames[0]


def _describe(source: Source, envs: Vector, counts_resets: bool) -> Probe:
    assert not isinstance(source, AtariGame)
    env = _outermost(envs)
    conditions = source.settings.model_dump(mode="json", include={"kwargs", "wrappers"}, exclude_defaults=True)
    if changers := history.reward_wrappers(env):
        conditions["rewards"] = f"as passed on by {', '.join(changers)}"
    found = Probe(envs.spec, False, counts_resets=counts_resets, conditions=conditions)
    known = env.spec
    limit, goal = getattr(known, "max_episode_steps", None), getattr(known, "reward_threshold", None)
    if isinstance(envs, Pool):
        found = replace(found, pool_size=envs.count, counts_resets=False)
        limit = env.unwrapped.config["max_episode_steps"] if is_envpool(env) else limit
    return replace(
        found,
        max_episode_steps=limit and int(limit),
        reward_threshold=None if goal is None else float(goal),
        registered_id=getattr(known, "id", None),
    )


def _play(found: Probe, envs: Vector, first: np.ndarray, reset_seconds: float, rng: np.random.Generator) -> Probe:
    """Times are medians, so that a busy machine changes no default."""
    frames, now, terminated = [first[0].copy()], first, False
    rewards: set[float] = set()
    seconds: tuple[list[float], list[float]] = [], []  # of plain steps, and of those with a reset
    start, computed = time.perf_counter(), time.process_time()

    def is_shaped() -> bool:
        return len(frames) > 8 and len(rewards) > len(frames) / 2 and not terminated

    while len(frames) <= (LONG_STEPS if is_shaped() else STEPS) and time.perf_counter() - start < 0.5:
        actions, before = envs.spec.random_actions(now, rng), time.perf_counter()
        step = envs.step(actions)
        seconds[bool(step.ended.any())].append(time.perf_counter() - before)
        now = step.frames
        frames.append(now[0].copy())
        rewards.add(step.rewards[0])
        terminated = terminated or bool((step.terminated & step.completed)[0])
    idle = time.process_time() - computed < 0.1 * (time.perf_counter() - start)
    step_seconds = sum(len(kind) * statistics.median(kind) for kind in seconds if kind) / (len(frames) - 1)
    step_seconds += 0 if seconds[1] else reset_seconds / (found.max_episode_steps or USUAL_EPISODE)
    return replace(
        found,
        step_seconds=step_seconds / envs.count,
        waits=step_seconds > 0.005 and idle,
        compressed_frame_bytes=len(zstandard.compress(np.concatenate(frames).data, 1)) / len(frames),
        revisits=len(frames) > 32 and len({frame.tobytes() for frame in frames}) <= len(frames) / 2,
        shaped=is_shaped(),
    )
