"""Several environments stepped together, with observations as frames. An episode that ends restarts at once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium import Env, spaces
from msgspec.structs import replace

from rainbowx_actors.envs.returns import read_reset, read_step
from rainbowx_actors.envs.source import AtariGame, GymSource, Source
from rainbowx_actors.envs.spaces import describe
from rainbowx_agent.process_state import seed_globals
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.spec import MASK, FrameBuffer, Spec


@dataclass
class Step:
    """One step of each environment. The frames are valid until the next step."""

    frames: np.ndarray  # what to act on next: after an ending, the first of the new episode
    rewards: np.ndarray  # raw
    terminated: np.ndarray
    truncated: np.ndarray  # and not terminated
    final_frames: np.ndarray  # where truncated, the episode's last observation
    life_lost: np.ndarray | bool = False

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**31 - 1, size=count)  # ALE takes nothing larger


class GymVector:
    """Gymnasium's own vector classes copy late or insert dummy steps, so this steps plain environments."""

    def __init__(
        self, source: GymSource, count: int, rng: np.random.Generator, spec: Spec | None = None, **extra: Any
    ) -> None:
        """Without `spec`, the first copy is reset to see whether it has masks."""
        self.count = count
        self.envs = []
        for _ in range(count):
            seed_globals(rng)  # each time, since the module or the last constructor may have seeded them
            self.envs.append(source.make(**extra))
        if len({id(env.unwrapped) for env in self.envs}) < count:
            raise RainbowxError("The environment's function returned the same object twice. It must make a new one.")
        first = self.envs[0]
        with blame("The environment"):
            described = describe(first.observation_space, first.action_space, source.settings.wrappers)
            self.spec = spec or _with_masks(described, first)
        if replace(self.spec, masked=False, mask_source="info") != described:
            raise RainbowxError("The environment's spaces differ from those that the run began with.")
        self._now, self._final = FrameBuffer(self.spec, count), FrameBuffer(self.spec, count)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        seed_globals(rng)
        with blame("The environment"):
            for row, seed in enumerate(draw_seeds(rng, self.count).tolist()):
                self._write(self._now, row, *read_reset(self.envs[row].reset(seed=seed)))
        self._now.check()
        return self._now.frames

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Step:
        """`actions` count from 0. With `rows`, only those environments move, and none of them restarts."""
        rewards = np.zeros(self.count)
        terminated, truncated = np.zeros((2, self.count), bool)
        choices = (actions + self.spec.action_start).tolist()
        with blame("The environment"):
            for row in range(self.count) if rows is None else rows:
                env = self.envs[row]
                observation, rewards[row], over, cut, info = read_step(env.step(choices[row]))
                if over:
                    terminated[row] = True
                elif cut:
                    truncated[row] = True
                    self._write(self._final, row, observation, info)  # before the reset can rewrite it
                    self._final.check(row)
                if not (over or cut):
                    self._write(self._now, row, observation, info)
                elif rows is None:
                    self._write(self._now, row, *read_reset(env.reset()))
        self._now.check()
        return Step(self._now.frames, rewards, terminated, truncated, self._final.frames)

    def close(self) -> None:
        for env in self.envs:
            with suppress(Exception):  # the run's result stands, whatever the environment does now
                env.close()

    def _write(self, buffer: FrameBuffer, row: int, observation: Any, info: dict[str, Any]) -> None:
        buffer.write(row, observation)
        if not self.spec.masked:
            if MASK in info:
                raise RainbowxError(f"step() gives info['{MASK}'] but reset() does not. Both must.")
            return
        if self.spec.mask_source == "method":
            mask = self.envs[row].get_wrapper_attr("action_masks")()
        else:
            mask = (info if self.spec.mask_source == "info" else observation).get(MASK)
        buffer.write_mask(row, mask, final=buffer is self._final)


def _with_masks(spec: Spec, env: Env) -> Spec:
    """As Gymnasium's own environments give them, or PettingZoo's and RLlib's, or those written for sb3-contrib."""
    if MASK in read_reset(env.reset(seed=0))[1]:
        return replace(spec, masked=True)
    if any(leaf.path == (MASK,) for leaf in spec.leaves):
        return replace(spec, masked=True, mask_source="observation")
    if env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks")):
        return replace(spec, masked=True, mask_source="method")
    return spec


class AtariVector:
    """84×84 grey frames, four emulator frames to a step with the last two max-pooled."""

    def __init__(self, game: AtariGame, count: int, **extra: Any) -> None:
        self.count = count
        with blame(f"Making the game '{game.rom}'"):
            # ALE's own life handling restarts the game or spoils `final_obs`, so lives are counted here.
            self.env = AtariVectorEnv(
                game.rom,
                count,
                num_threads=1,
                stack_num=1,
                reward_clipping=False,
                autoreset_mode="SameStep",
                **game.arguments | extra,
            )
        self.spec = describe(spaces.Box(0, 255, (84, 84), np.uint8), self.env.single_action_space)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        observations, info = self.env.reset(seed=draw_seeds(rng, self.count))
        self._lives = info["lives"]
        return observations.reshape(self.count, -1)

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Step:
        """The native environment always moves every game, whatever `rows` is."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        truncated = truncated & ~terminated
        life_lost = (info["lives"] < self._lives) & ~truncated
        self._lives = info["lives"]
        frames, final_frames = (x.reshape(self.count, -1) for x in (observations, info.get("final_obs", observations)))
        return Step(frames, rewards.astype(np.float64), terminated, truncated, final_frames, life_lost)

    def close(self) -> None:
        self.env.close()


Vector = GymVector | AtariVector


def make_vector(source: Source, count: int, rng: np.random.Generator, spec: Spec | None = None) -> Vector:
    return AtariVector(source, count) if isinstance(source, AtariGame) else GymVector(source, count, rng, spec)
