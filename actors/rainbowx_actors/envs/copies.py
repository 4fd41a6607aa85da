"""Copies of a single Gymnasium environment, stepped one after another."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Env

from rainbowx_actors.envs.frames import Frames, spec_of, with_masks
from rainbowx_actors.envs.returns import read_reset, read_step
from rainbowx_actors.envs.source import GymSource
from rainbowx_actors.envs.step import Step, draw_seeds
from rainbowx_agent.process_state import seed_globals
from rainbowx_core.errors import RainbowxError, blame, suggest
from rainbowx_core.pulse import Call
from rainbowx_core.spec import Spec
from rainbowx_core.user_metrics import Numbers, numbers_in


def has_method(env: Env, name: str) -> bool:
    return env.has_wrapper_attr(name) and callable(env.get_wrapper_attr(name))


def call_method(env: Env, method: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    """That of the outermost wrapper which has one. Each environment gets arguments of its own."""
    if not has_method(env, method):
        raise RainbowxError(f"The environment has no method '{method}'.{suggest(method, dir(env.unwrapped))}")
    with blame("The environment"):
        env.get_wrapper_attr(method)(*copy.deepcopy(args), **copy.deepcopy(kwargs))


class Copies:
    """A Vector. Gymnasium's own vector classes copy late or insert dummy steps, and this does neither."""

    def __init__(self, source: GymSource, envs: list[Env], spec: Spec | None) -> None:
        self.source = source
        self.envs = envs
        self.count = len(envs)
        self.spec = spec_of(envs[0].observation_space, envs[0].action_space, source.settings, spec)
        self._masks_known = spec is not None
        self._frames = Frames(self.spec, self.count, self._ask_for_mask)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        seed_globals(rng)
        with blame("The environment"):
            for row, seed in enumerate(draw_seeds(rng, self.count).tolist()):
                self._restart(row, seed=seed)
        self.source.pulse.beat()
        self._frames.now.check()
        return self._frames.now.frames

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Step:
        frames, beat, rewards = self._frames, self.source.pulse.beat, np.zeros(self.count)
        terminated, truncated = np.zeros((2, self.count), bool)
        given, call = self.spec.in_space(actions), Call.STEP
        choices = [given[row, ...] for row in range(self.count)] if self.spec.dimensions else given.tolist()
        infos: dict[int, dict[str, Any]] = {}
        with blame("The environment"):
            for row in range(self.count) if rows is None else rows:
                beat(call)
                observation, rewards[row], over, cut, info = read_step(self.envs[row].step(choices[row]))
                if info:  # an episode's last is read before the reset can rewrite it
                    infos[row] = numbers_in(info) if over or cut else info
                if over:
                    terminated[row] = True
                elif cut:
                    truncated[row] = True
                    frames.write(row, observation, info, final=True)  # before the reset can rewrite it
                if not (over or cut):
                    frames.write(row, observation, info)
                elif rows is None:
                    self._restart(row)
        beat()
        frames.now.check()

        def numbers(row: int) -> Numbers:
            return numbers_in(infos[row]) if row in infos else {}

        return Step(frames.now.frames, rewards, terminated, truncated, frames.final.frames, info=numbers)

    def call(self, method: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        for env in self.envs:
            self.source.pulse.beat(Call.STEP)
            call_method(env, method, args, kwargs)
        self.source.pulse.beat()

    def close(self) -> None:
        while self.envs:
            self.source.close(self.envs.pop())

    def _restart(self, row: int, **seed: Any) -> None:
        self.source.pulse.beat(Call.RESET)
        observation, info = read_reset(self.envs[row].reset(**seed))
        if not self._masks_known:
            self.spec = with_masks(self.spec, info, has_method(self.envs[row], "action_masks"))
            self._masks_known = True
            self._frames = Frames(self.spec, self.count, self._ask_for_mask)
        self._frames.write(row, observation, info)

    def _ask_for_mask(self, row: int) -> Any:
        return self.envs[row].get_wrapper_attr("action_masks")()
