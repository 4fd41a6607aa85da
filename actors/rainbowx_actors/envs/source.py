"""From the name of an environment to a way of making it."""

import importlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import ale_py
import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rainbowx_core.arguments import decode
from rainbowx_core.errors import RainbowxError, blame, suggest
from rainbowx_core.imports import UNNAMED, import_object
from rainbowx_core.pulse import Call, Pulse, Stopped
from rainbowx_core.settings import EnvSettings, Settings, Wrapper

Factory = Callable[..., gymnasium.Env | VectorEnv]

SAME_OBJECT = (
    "The environment's function returned the same object twice. It must make a new one. "
    "If there can be only one, set env.max_instances=1."
)

_ALE = "ale_py.env:AtariEnv"
_NATIVE_ARGUMENTS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode", "noop_max")

_IN_USE: WeakValueDictionary[int, Any] = WeakValueDictionary()  # the open environments of this process, by id


@dataclass(frozen=True)
class AtariGame:
    """A game for ale-py's native vector environment."""

    rom: str
    arguments: dict[str, Any]
    pulse: Pulse


@dataclass(frozen=True)
class GymSource:
    settings: EnvSettings
    factory: Factory
    pulse: Pulse

    def make(self, **extra: Any) -> Any:
        """A single or a vector environment. Hand it to `close` afterwards."""
        self.pulse.beat(Call.MAKE)
        with blame(f"Making the environment '{self.settings.id}'"):
            env = self.factory(**decode(self.settings.kwargs) | extra)
            for entry in self.settings.wrappers:
                wrapper = Wrapper(id=entry) if isinstance(entry, str) else entry
                env = import_object(wrapper.id)(env, **decode(wrapper.kwargs))
        self.pulse.beat()
        if not isinstance(env, gymnasium.Env | VectorEnv):
            raise RainbowxError(f"'{self.settings.id}' gives a {type(env).__name__}, not a gymnasium.Env or VectorEnv.")
        if id(env.unwrapped) in _IN_USE:  # by any role of this process
            raise RainbowxError(SAME_OBJECT)
        _IN_USE[id(env.unwrapped)] = env.unwrapped
        return env

    def close(self, env: Any) -> None:
        _IN_USE.pop(id(env.unwrapped), None)
        self.pulse.beat(Call.CLOSE)
        with suppress(Exception, SystemExit, Stopped):  # the run's result stands, whatever the environment does now
            env.close()
        self.pulse.beat()

    def rendering_arguments(self) -> dict[str, Any]:
        """What makes `render()` give pixels, where the constructor can be told."""
        parameters = inspect.signature(self.factory).parameters.values()
        can_be_told = any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters)
        return {"render_mode": "rgb_array"} if can_be_told else {}


Source = AtariGame | GymSource


class Factories(NamedTuple):
    """The functions that make a run's environments, where their names will not do."""

    training: Factory | None = None
    held_out: Factory | None = None  # for eval.env

    def pick(self, settings: Settings, scored: bool) -> tuple[EnvSettings, Factory | None]:
        """For training, or if `scored` for evaluation."""
        factory = self.held_out if scored and settings.eval.env else self.training
        return settings.scored_env if scored else settings.env, factory

    def source(self, settings: Settings, scored: bool, pulse: Pulse | None = None) -> Source:
        return find_source(*self.pick(settings, scored), pulse)


def find_source(settings: EnvSettings, factory: Factory | None = None, pulse: Pulse | None = None) -> Source:
    """`pulse` is to show each call into the environments that are made."""
    pulse = pulse or Pulse()
    if factory:
        return GymSource(settings, factory, pulse)
    if settings.id == UNNAMED:
        raise RainbowxError(
            "This run's environment came from a function that cannot be imported. "
            "Pass it again: rainbowx.evaluate(folder, env=function), or to rainbowx.resume as env or eval_env."
        )
    module, _, name = settings.id.rpartition(":")
    if module:
        with blame(f"Importing the environment's module '{module}'"):
            imported = importlib.import_module(module)
        if name not in gymnasium.registry and callable(getattr(imported, name, None)):
            return GymSource(settings, getattr(imported, name), pulse)
    elif name.lower().startswith("minatar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        _register_minatar()

    games = {spec.kwargs["game"] for key, spec in gymnasium.registry.items() if key.startswith("ALE/")}
    if name in games:
        return _atari(settings, name, 0.0, pulse)
    if name not in gymnasium.registry:
        hint = "" if module else f" If a module registers it, write module:{name}."
        raise RainbowxError(f"Unknown environment '{settings.id}'.{_nearest(name, games)}{hint}")
    spec = gymnasium.registry[name]
    # With `obs_type`, the user wants Gymnasium's own observations instead of the standard preprocessing.
    if spec.entry_point == _ALE and "obs_type" not in settings.kwargs:
        if not isinstance(spec.kwargs["frameskip"], int):
            raise RainbowxError(f"'{name}' skips a random number of frames. Use '{spec.kwargs['game']}' instead.")
        return _atari(settings, spec.kwargs["game"], spec.kwargs["repeat_action_probability"], pulse)
    return GymSource(settings, _maker(spec), pulse)


def registered_factory(name: str | None) -> Factory | None:
    """For an id in this process's registry, other than an Atari game's: a function that needs no registry."""
    spec = gymnasium.registry.get(name or "")
    return _maker(spec) if spec and spec.entry_point != _ALE else None


def _maker(spec: EnvSpec) -> Factory:
    return partial(gymnasium.make, spec, disable_env_checker=True)


def is_stock(settings: EnvSettings, factory: Factory | None) -> bool:
    """Whether it runs only the code of Gymnasium, ALE or MinAtar, which is quick to make and known to behave."""
    names = [entry if isinstance(entry, str) else entry.id for entry in settings.wrappers]
    spec = gymnasium.registry.get(settings.id)
    by_id = isinstance(factory, partial) and factory.func is gymnasium.make and any(x is spec for x in factory.args)
    if ":" in settings.id or (factory and not by_id):
        return False
    names += [str(spec.entry_point)] if spec else []
    return all(name.startswith(("gymnasium.", "ale_py.", "minatar.")) for name in names)


def _nearest(name: str, games: set[str]) -> str:
    """Another version of the same environment if there is one, and otherwise the nearest spelling."""
    stem = re.sub(r"-v\d+$", "", name).lower()
    versions = [spec.id for spec in gymnasium.registry.values() if re.sub(r"-v\d+$", "", spec.id).lower() == stem]
    return suggest(name, [stem] if stem in games else versions[-1:] or [*gymnasium.registry, *games])


def _atari(settings: EnvSettings, rom: str, sticky: float, pulse: Pulse) -> AtariGame:
    if settings.wrappers:
        raise RainbowxError(
            "Atari games run in ale-py's native vector environment, which takes no wrappers. "
            "Set env.kwargs.obs_type on an ALE/ id to get Gymnasium's environment, and do the preprocessing yourself."
        )
    if unknown := settings.kwargs.keys() - _NATIVE_ARGUMENTS:
        raise RainbowxError(f"Atari games take no env.kwargs.{min(unknown)}, only {', '.join(_NATIVE_ARGUMENTS)}.")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    protocol = {"repeat_action_probability": sticky, "max_num_frames_per_episode": 108_000, "noop_max": 30}
    return AtariGame(rom, protocol | decode(settings.kwargs), pulse)


def _register_minatar() -> None:
    try:
        from minatar.gym import register_envs
    except ImportError:
        raise RainbowxError('MinAtar is not installed. It comes with: pip install ".[minatar]"') from None
    register_envs()
