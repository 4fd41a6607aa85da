"""Training from Python. The commands take their options from these functions' parameters."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rainbowx.launch.functions import Functions
from rainbowx.options import Options, resume_from, train_from
from rainbowx.result import PathLike, Result
from rainbowx_core.errors import CallbackError, RainbowxError
from rainbowx_core.imports import UNNAMED, name_of, search_folders

Env = str | Callable[[], Any]
Callbacks = Sequence[Callable[[Any], object] | str]


def train(
    env: Env | None = None,
    *,
    agent: str | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    start_from: PathLike | None = None,
    eval_env: Env | None = None,
    callbacks: Callbacks | None = None,
    seed: int | None = None,
    actors: int | None = None,
    device: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    until_return: float | None = None,
    serial: bool = False,
    redis: str | None = None,
    ray: str | None = None,
    port: int | None = None,
    quiet: bool = False,
) -> Result:
    """Train an agent, as `rainbowx train` does. Raises RainbowxError on bad input and on failure.

    `env` and `eval_env` are ids, or functions that make the environment. `settings` is `--set`: {"agent.gamma": 0.9}.
    What one of the `callbacks` raises is raised here, once the run is saved.
    """
    options, started = dict(locals()), time.monotonic()
    factories = []
    for option in ("env", "eval_env"):
        options[option], factory = _name_and_factory(options[option])
        factories.append(factory)
    return _launch(train_from, options, started, factories)


def resume(
    folder: PathLike,
    *,
    env: Callable[[], Any] | None = None,
    eval_env: Callable[[], Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Callbacks | None = None,
    actors: int | None = None,
    device: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    until_return: float | None = None,
    serial: bool = False,
    redis: str | None = None,
    ray: str | None = None,
    port: int | None = None,
    quiet: bool = False,
) -> Result:
    """Continue a run, as `rainbowx resume` does. Its functions are needed again only if they cannot be imported."""
    options, started = dict(locals()), time.monotonic()
    from rainbowx_actors.envs.source import find_source, registered_factory
    from rainbowx_core.run_folder import RunFolder

    stored, manifest = RunFolder(os.path.expanduser(folder)).read_start()
    search_folders(os.getcwd(), *manifest.import_folders)
    factories = []
    for option, name, known in (("env", stored.env.id, stored.env), ("eval_env", stored.eval.env, stored.scored_env)):
        given, factory = _name_and_factory(options[option])
        options[option] = None
        if given not in (None, name):
            with suppress(RainbowxError):
                if name:
                    find_source(known)
                options[option] = given  # the run's own is at hand, so this is another, and a change to be refused
        factories.append(factory or registered_factory(name))
    return _launch(resume_from, options, started, factories)


def _name_and_factory(env: Any) -> tuple[str | None, Callable | None]:
    from rainbowx_actors.envs.source import registered_factory

    if callable(env):
        return name_of(env), env
    if not (env is None or isinstance(env, str)):
        raise RainbowxError("Pass an id or a function that makes the environment: each actor needs its own copies.")
    return env, registered_factory(env)  # the caller may have registered it, in a script that no worker will run


def _launch(begin: Callable[..., Result], options: Options, started: float, factories: list[Any]) -> Result:
    if (callbacks := options["callbacks"]) is not None:
        if not isinstance(callbacks, list | tuple):
            raise RainbowxError("callbacks takes a list, as in callbacks=[watch].")
        options = {**options, "callbacks": [each if isinstance(each, str) else UNNAMED for each in callbacks]}
    try:
        return begin(options, started, Functions(factories[0], factories[1], callbacks))
    except CallbackError as failure:
        error = failure.__cause__ or failure
    raise error
