"""Training, from Python and from the command line."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbowx.launch.execute import Launch, execute
from rainbowx.prepare import asked as configure
from rainbowx.prepare.asked import Values
from rainbowx.prepare.run import Run, finished_summary, new_run, reopen_run
from rainbowx_actors.envs.source import UNNAMED, registered_factory
from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import RunFolder

if TYPE_CHECKING:
    from rainbowx.policy import Policy

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    """How a run ended. It can stand for its folder wherever a path is expected."""

    path: Path
    summary: dict[str, Any]  # as in summary.json

    def __getattr__(self, name: str) -> Any:
        """The summary's entries, as in `result.env_steps`."""
        if name not in self.__dict__.get("summary", ()):
            raise AttributeError(name)
        return self.summary[name]

    def __fspath__(self) -> str:
        return str(self.path)

    def policy(self) -> "Policy":
        from rainbowx.policy import load

        return load(self.path)


def train(
    env: str | Callable[[], Any] | None = None,
    *,
    agent: str | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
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
    started = time.monotonic()
    if not (env is None or isinstance(env, str) or callable(env)):
        raise RainbowxError("Pass an id or a function that makes the environment: each actor needs its own copies.")
    # The caller may have registered the id, in a script or a notebook that no worker will run.
    factory = env if callable(env) else registered_factory(env)
    name = _importable_name(env) if callable(env) else env
    typed = configure.flatten(settings or {}) | options(
        env=name,
        agent=agent,
        preset=preset,
        seed=seed,
        actors=actors,
        device=device,
        steps=steps,
        minutes=minutes,
        until_return=until_return,
    )
    return start(config, typed, out, Launch(serial, redis, ray, port, quiet=quiet), started, factory)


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
    typed = options(actors=actors, device=device, steps=steps, minutes=minutes, until_return=until_return)
    factory = env or registered_factory(RunFolder(os.path.expanduser(folder)).read_start()[0].env.id)
    return resume_run(folder, typed, Launch(serial, redis, ray, port, quiet=quiet), time.monotonic(), factory)


def options(**values: Any) -> Values:
    """The settings that have an option of their own, from the options that were given."""
    keys = {"env": "env.id", "agent": "agent.name", "actors": "actor.count", "device": "learner.device"}
    return {keys.get(name, f"run.{name}"): value for name, value in values.items() if value is not None}


def start(
    config: PathLike | None,
    typed: Values,
    out: PathLike | None,
    launch: Launch,
    started: float,
    factory: Callable | None = None,
) -> Result:
    file = configure.read_file(config) if config else {}
    run = new_run(file, typed, factory, started, serial=launch.serial, local=not launch.ray)
    summary = execute(run, launch, lambda: run.create_folder(out))
    return Result(run.folder.path, summary)


def resume_run(
    folder: PathLike, typed: Values, launch: Launch, started: float, factory: Callable | None = None
) -> Result:
    run = reopen_run(folder, typed, factory, started, local=not launch.ray)
    try:
        more_time = "run.minutes" in typed and launch.roles != ("learner",)
        summary = None if more_time else finished_summary(run.folder, run.settings)
        if summary and not launch.quiet:
            print(
                f"{folder} has reached its limit ({summary['stop_reason']}). Give a new one to go on.", file=sys.stderr
            )
        return Result(run.folder.path, summary or execute(run, launch, lambda: _reopen_folder(run, launch)))
    finally:
        run.lock.release()


def _reopen_folder(run: Run, launch: Launch) -> None:
    if launch.redis:
        from rainbowx.transports.discovery import refuse_second_learner

        refuse_second_learner(launch.redis, run.manifest.id)  # from a copy of the folder
    run.folder.write_start(run.settings, run.manifest)
    run.folder.summary.unlink(missing_ok=True)


def _importable_name(function: Callable) -> str:
    """`module:name` if `eval` and `resume` will find the function by it."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is function
    return f"{module}:{name}" if importable else UNNAMED
