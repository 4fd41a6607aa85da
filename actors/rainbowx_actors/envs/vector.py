"""Several environments stepped together, with observations as frames. An episode that ends restarts at once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces

from rainbowx_actors.envs.source import AtariGame, GymSource, Source
from rainbowx_actors.envs.spaces import describe
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.spec import FrameBuffer, Spec

MAX_REWARD = 1e30  # sums of these still fit in float32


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

    def __init__(self, source: GymSource, count: int, spec: Spec | None = None, **extra: Any) -> None:
        self.count = count
        self.envs = [source.make(**extra) for _ in range(count)]
        if len({id(env.unwrapped) for env in self.envs}) < count:
            raise RainbowxError("The environment's function returned the same object twice. It must make a new one.")
        first = self.envs[0]
        with blame("The environment"):
            if spec is None:
                describe(first.observation_space, first.action_space, False)  # refuse before running anything
            masked = spec.masked if spec else "action_mask" in self._unpack(first.reset(seed=0), 2, "reset")[1]
            self.spec = describe(first.observation_space, first.action_space, masked)
        if spec and spec != self.spec:
            raise RainbowxError("The environment's spaces differ from those that the run began with.")
        self._now, self._final = FrameBuffer(self.spec, count), FrameBuffer(self.spec, count)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        with blame("The environment"):
            for row, seed in enumerate(draw_seeds(rng, self.count).tolist()):
                self._write(self._now, row, *self._unpack(self.envs[row].reset(seed=seed), 2, "reset"))
        self._now.check()
        return self._now.frames

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Step:
        """`actions` count from 0. With `rows`, only those environments need to move."""
        rewards = np.zeros(self.count)
        terminated, truncated = np.zeros((2, self.count), bool)
        choices = (actions + self.spec.action_start).tolist()
        with blame("The environment"):
            for row in range(self.count) if rows is None else rows:
                env = self.envs[row]
                observation, reward, over, cut, info = self._unpack(env.step(choices[row]), 5, "step")
                rewards[row] = reward.item() if isinstance(reward, np.ndarray) else reward
                if over:
                    terminated[row] = True
                elif cut:
                    truncated[row] = True
                    self._write(self._final, row, observation, info)  # before the reset can rewrite it
                    self._final.check(row)
                if over or cut:
                    observation, info = env.reset()
                self._write(self._now, row, observation, info)
        self._now.check()
        if not np.abs(rewards).max() < MAX_REWARD:
            worst = rewards[~(np.abs(rewards) < MAX_REWARD)][0]
            raise RainbowxError(f"The environment returned a reward of {'NaN' if np.isnan(worst) else worst}.")
        return Step(self._now.frames, rewards, terminated, truncated, self._final.frames)

    def close(self) -> None:
        for env in self.envs:
            with suppress(Exception):  # the run's result stands, whatever the environment does now
                env.close()

    def _write(self, buffer: FrameBuffer, row: int, observation: Any, info: dict[str, Any]) -> None:
        buffer.write(row, observation)
        if self.spec.masked:
            buffer.write_mask(row, info.get("action_mask"), final=buffer is self._final)
        elif "action_mask" in info:
            raise RainbowxError("step() gives info['action_mask'] but reset() does not. Both must.")

    @staticmethod
    def _unpack(result: Any, length: int, method: str) -> Any:
        if not (isinstance(result, tuple | list) and len(result) == length and isinstance(result[-1], dict)):
            expected = "observation, info" if length == 2 else "observation, reward, terminated, truncated, info"
            raise RainbowxError(f"The environment's {method}() must return ({expected}), as Gymnasium defines it.")
        return result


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
        self.spec = describe(spaces.Box(0, 255, (84, 84), np.uint8), self.env.single_action_space, False)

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


def make_vector(source: Source, count: int, spec: Spec | None = None) -> Vector:
    return AtariVector(source, count) if isinstance(source, AtariGame) else GymVector(source, count, spec)
