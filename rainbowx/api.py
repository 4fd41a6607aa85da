"""Training from Python. The commands take their options from these functions' parameters."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from rainbowx.options import resume_from, train_from
from rainbowx.result import PathLike, Result
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import importable_name


def train(
    env: str | Callable[[], Any] | None = None,
    *,
    agent: str | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    resume: bool = False,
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

    `env` is an id or a function that makes the environment. `settings` is `--set`: {"agent.gamma": 0.9}.
    """
    options, started = dict(locals()), time.monotonic()
    from rainbowx_actors.envs.source import UNNAMED, registered_factory

    if callable(env):
        return train_from(options | {"env": importable_name(env) or UNNAMED}, started, env)
    if not (env is None or isinstance(env, str)):
        raise RainbowxError("Pass an id or a function that makes the environment: each actor needs its own copies.")
    # The caller may have registered the id, in a script or a notebook that no worker will run.
    return train_from(options, started, registered_factory(env))


def resume(
    folder: PathLike,
    *,
    env: Callable[[], Any] | None = None,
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
    """Continue a run, as `rainbowx resume` does. `env` is needed only if its function cannot be imported."""
    options, started = dict(locals()), time.monotonic()
    from rainbowx_actors.envs.source import registered_factory
    from rainbowx_core.run_folder import RunFolder

    factory = env or registered_factory(RunFolder(os.path.expanduser(folder)).read_start()[0].env.id)
    return resume_from(options | {"env": None}, started, factory)
