"""Atari games, in ale-py's native vector environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces

from rainbowx_actors.envs.source import AtariGame
from rainbowx_actors.envs.spaces import describe
from rainbowx_actors.envs.step import Step, draw_seeds
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.pulse import Call


class AtariVector:
    """84×84 grey frames, four emulator frames to a step with the last two max-pooled."""

    def __init__(self, game: AtariGame, count: int, threads: int = 1, **extra: Any) -> None:
        self.count = count
        self.pulse = game.pulse
        with blame(f"Making the game '{game.rom}'"):
            # ALE's own life handling restarts the game or spoils `final_obs`, so lives are counted here.
            self.env = AtariVectorEnv(
                game.rom,
                count,
                num_threads=min(threads, count),
                stack_num=1,
                reward_clipping=False,
                autoreset_mode="SameStep",
                **game.arguments | extra,
            )
        self.spec = describe(spaces.Box(0, 255, (84, 84), np.uint8), self.env.single_action_space)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self.pulse.beat(Call.RESET)
        observations, info = self.env.reset(seed=draw_seeds(rng, self.count))
        self.pulse.beat()
        self._lives = info["lives"]
        return observations.reshape(self.count, -1)

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Step:
        """The native environment always moves every game, whatever `rows` is."""
        self.pulse.beat(Call.STEP)
        observations, rewards, terminated, truncated, info = self.env.step(actions[:, 0])
        self.pulse.beat()
        truncated = truncated & ~terminated
        life_lost = (info["lives"] < self._lives) & ~truncated
        self._lives = info["lives"]
        frames, final_frames = (x.reshape(self.count, -1) for x in (observations, info.get("final_obs", observations)))
        return Step(frames, rewards.astype(np.float64), terminated, truncated, final_frames, life_lost)

    def call(self, method: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        raise RainbowxError("Atari games run in ale-py's native vector environment, which has no methods to call.")

    def close(self) -> None:
        self.env.close()
