"""The user's own vector environment: one of Gymnasium's, or an EnvPool."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from rainbowx_actors.envs.copies import call_method, has_method
from rainbowx_actors.envs.frames import Frames, spec_of, with_masks
from rainbowx_actors.envs.returns import read_pool_step, read_reset
from rainbowx_actors.envs.source import SAME_OBJECT, GymSource
from rainbowx_actors.envs.step import Step, draw_seeds
from rainbowx_agent.process_state import seed_globals
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.pulse import Call
from rainbowx_core.spec import MASK, Spec
from rainbowx_core.user_metrics import Numbers, numbers_in


def is_envpool(env: Any) -> bool:
    return hasattr(env.unwrapped, "all_env_ids")


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Vectors of one kind of environment may share their metadata, so an attribute of their own comes first."""
    own = getattr(env.unwrapped, "autoreset_mode", None)
    return own if isinstance(own, AutoresetMode) else AutoresetMode(env.metadata.get("autoreset_mode", "NextStep"))


class Pool:
    """A Vector of as many environments as `env` has. It always moves all of them."""

    def __init__(self, source: GymSource, env: Any, rng: np.random.Generator, spec: Spec | None) -> None:
        self.source = source
        self.count = env.num_envs
        self.spec = spec_of(env.single_observation_space, env.single_action_space, source.settings, spec)
        self.mode = autoreset_mode(env)
        self.env = _made_sound(source, env, self.mode, rng)
        self._batched_space = batch_space(env.single_observation_space, self.count)
        self._masks_known = spec is not None
        self._frames = Frames(self.spec, self.count, self._ask_for_mask)
        self._masks: Sequence[Any] | None = None  # by their method, since the last step
        self._idle = np.zeros(self.count, bool)  # their next step is only a reset

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        seed_globals(rng)
        seed = None if is_envpool(self.env) else int(draw_seeds(rng, 1)[0]) // 2  # each copy adds its index
        self._idle = np.zeros(self.count, bool)
        with blame("The environment"):
            self._restart(np.ones(self.count, bool), seed=seed)
        self.source.pulse.beat()
        self._frames.now.check()
        return self._frames.now.frames

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Step:
        frames, idle = self._frames, self._idle
        self.source.pulse.beat(Call.STEP)
        with blame("The environment"):
            result = self.env.step(self.spec.in_space(actions))
            observations, rewards, terminated, truncated, info = read_pool_step(result, self.count)
            terminated, truncated = terminated & ~idle, truncated & ~terminated & ~idle
            ended, each = terminated | truncated, self._split(observations)
            last_info = info.get("final_info", {}) if self.mode == AutoresetMode.SAME_STEP else info
            last_numbers = {row: _numbers(last_info, row, self.count) for row in np.flatnonzero(ended).tolist()}
            if self.mode == AutoresetMode.SAME_STEP:
                self._masks = [None] * self.count  # they are already those of the next episode
                for row in np.flatnonzero(truncated).tolist():
                    frames.write(row, info["final_obs"][row], _own(last_info, row), final=True)
                self._masks = None
                self._write(each, info, np.ones(self.count, bool))
            else:  # where an episode has ended, the frame before its last stays until the reset
                self._masks = None
                self._write(each, info, truncated, final=True)
                self._write(each, info, ~ended)
                if self.mode == AutoresetMode.NEXT_STEP:
                    self._idle = ended
                elif ended.any():
                    self._restart(ended, options={"reset_mask": ended.copy()})
        self.source.pulse.beat()
        frames.now.check()

        def numbers(row: int) -> Numbers:
            return last_numbers[row] if row in last_numbers else _numbers(info, row, self.count)

        columns = rewards * ~idle, terminated | idle, truncated
        return Step(frames.now.frames, *columns, frames.final.frames, idle=idle, info=numbers)

    def call(self, method: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        """A method of the vector itself, or of one of its wrappers, is called once."""
        owner = self.env
        while not hasattr(owner, method) and isinstance(owner, VectorWrapper):
            owner = owner.env
        self.source.pulse.beat(Call.STEP)
        with blame("The environment"):
            if isinstance(owner, SyncVectorEnv):
                for env in owner.envs:
                    call_method(env, method, args, kwargs)
            elif isinstance(owner, AsyncVectorEnv):
                if not all(owner.call("has_wrapper_attr", method)):  # asking for it would end the vector's processes
                    raise RainbowxError(f"The environment has no method '{method}'.")
                owner.call(method, *args, **kwargs)
            else:
                getattr(owner, method)(*args, **kwargs)
        self.source.pulse.beat()

    def close(self) -> None:
        self.source.close(self.env)

    def _restart(self, rows: np.ndarray, **arguments: Any) -> None:
        self.source.pulse.beat(Call.RESET)
        observations, info = read_reset(self.env.reset(**arguments))
        if not self._masks_known:
            self.spec, self._masks_known = with_masks(self.spec, info, _has_mask_method(self.env.unwrapped)), True
            self._frames = Frames(self.spec, self.count, self._ask_for_mask)
        self._masks = None
        self._write(self._split(observations), info, rows)

    def _split(self, observations: Any) -> list[Any]:
        each = list(iterate(self._batched_space, observations))
        if len(each) != self.count:
            raise RainbowxError(f"The vector environment gave {len(each)} observations, and has {self.count} copies.")
        return each

    def _write(self, observations: list[Any], info: dict[str, Any], rows: np.ndarray, final: bool = False) -> None:
        for row in np.flatnonzero(rows).tolist():
            self._frames.write(row, observations[row], _own(info, row), final)

    def _ask_for_mask(self, row: int) -> Any:
        if self._masks is None:
            self._masks = self.env.unwrapped.call("action_masks")
        return self._masks[row]


def _own(info: dict[str, Any], row: int) -> dict[str, Any]:
    """What we read of one copy's info."""
    return {MASK: info[MASK][row]} if MASK in info and (f"_{MASK}" not in info or info[f"_{MASK}"][row]) else {}


def _numbers(info: dict[str, Any], row: int, count: int) -> Numbers:
    """Beside each column `name`, Gymnasium's `_name` says which copies gave it."""
    columns = {name: column for name, column in info.items() if getattr(column, "shape", ())[:1] == (count,)}
    return numbers_in(
        {
            name: column[row]
            for name, column in columns.items()
            if not (str(name).startswith("_") and name[1:] in info)
            and (f"_{name}" not in info or info[f"_{name}"][row])
        }
    )


def _has_mask_method(env: VectorEnv) -> bool:
    if isinstance(env, SyncVectorEnv):
        return has_method(env.envs[0], "action_masks")
    return isinstance(env, AsyncVectorEnv) and all(env.call("has_wrapper_attr", "action_masks"))


class KeepLastObservation(gymnasium.Wrapper):
    """A same-step vector resets before it copies, by when an environment may have rewritten what it gave."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated:
            observation = copy.deepcopy(observation)
        if terminated or truncated:
            info = info | ({MASK: np.array(info[MASK])} if MASK in info else {})
        return observation, reward, terminated, truncated, info


def _keeping_last(make: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    return KeepLastObservation(make())


def _made_sound(source: GymSource, env: Any, mode: AutoresetMode, rng: np.random.Generator) -> Any:
    """`env`, or the same with another core where its own would give wrong data."""
    core = env.unwrapped
    if is_envpool(env):  # it is seeded when it is made, and so alike in every actor
        if core.is_async:
            raise RainbowxError("An EnvPool must step all of its environments together: leave its batch_size out.")
        seeds = {"seed": int(draw_seeds(rng, 1)[0]) // 2, "env_seed": []}
        config = core.spec.config._replace(**{key: value for key, value in seeds.items() if key in core.config})
        return _with_core(source, env, lambda: type(core)(type(core.spec)(config)))
    if isinstance(core, SyncVectorEnv) and len({id(each.unwrapped) for each in core.envs}) < len(core.envs):
        raise RainbowxError(SAME_OBJECT)
    if mode == AutoresetMode.SAME_STEP and isinstance(core, SyncVectorEnv):
        core.envs = [KeepLastObservation(each) for each in core.envs]
    elif mode == AutoresetMode.SAME_STEP and isinstance(core, AsyncVectorEnv):
        names = ("shared_memory", "copy", "context", "daemon", "worker", "observation_mode", "autoreset_mode")
        makers = [partial(_keeping_last, make) for make in core.env_fns]
        return _with_core(source, env, partial(AsyncVectorEnv, makers, **{name: getattr(core, name) for name in names}))
    return env


def _with_core(source: GymSource, env: Any, make: Callable[[], Any]) -> Any:
    source.close(env.unwrapped)
    source.pulse.beat(Call.MAKE)
    with blame("Making the vector environment"):
        core = make()
    source.pulse.beat()
    if not isinstance(env, VectorWrapper):
        return core
    inner = env
    while isinstance(inner.env, VectorWrapper):
        inner = inner.env
    inner.env = core
    return env
