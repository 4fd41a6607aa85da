"""What the options of `train`, `resume` and `learner` mean. Their commands and their functions both come here.

Imports wait until they are needed, so that help and typing mistakes answer at once.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbowx.launch.fork_server import ForkServer
from rainbowx.launch.functions import NO_FUNCTIONS, Functions
from rainbowx.result import Result
from rainbowx_core.errors import RainbowxError

if TYPE_CHECKING:
    from rainbowx.launch.site import Launch
    from rainbowx.prepare.asked import Values

Options = Mapping[str, Any]  # by parameter name; None where one was not given

# The options that stand for one setting each.
SETTING_OF = {
    "env": "env.id",
    "agent": "agent.name",
    "preset": "run.preset",
    "seed": "run.seed",
    "actors": "actor.count",
    "device": "learner.device",
    "steps": "run.steps",
    "minutes": "run.minutes",
    "until_return": "run.until_return",
    "start_from": "run.start_from",
    "eval_env": "eval.env",
    "callbacks": "run.callbacks",
}


def typed_settings(options: Options) -> Values:
    """`settings`, and over those the options that stand for one."""
    from rainbowx.prepare.asked import flatten

    single = {key: options[name] for name, key in SETTING_OF.items() if options.get(name) is not None}
    if "run.start_from" in single:
        single["run.start_from"] = os.fspath(single["run.start_from"])
    return flatten(options.get("settings") or {}) | single


def file_settings(options: Options) -> Values:
    from rainbowx.prepare.asked import read_file

    return read_file(options["config"]) if options["config"] else {}


def redis_url(given: str | None) -> str | None:
    """From the environment it stays out of the process list."""
    url, path = given or os.environ.get("RAINBOWX_REDIS"), os.environ.get("RAINBOWX_REDIS_FILE")
    try:
        return url or (Path(path).read_text("utf-8-sig").strip() if path else None)
    except (OSError, UnicodeDecodeError) as error:
        raise RainbowxError(f"Cannot read RAINBOWX_REDIS_FILE: {error}") from None


def train_from(options: Options, started: float, functions: Functions = NO_FUNCTIONS) -> Result:
    with _early_fork_server(options) as forks:
        from rainbowx.prepare.asked import Asked

        asked = Asked(typed_settings(options), file_settings(options))
        from rainbowx.launch.execute import start_run

        return start_run(asked, options["out"], _launch(options, forks), started, functions)


def resume_from(options: Options, started: float, functions: Functions = NO_FUNCTIONS) -> Result:
    with _early_fork_server(options) as forks:
        from rainbowx.launch.execute import resume_run

        return resume_run(options["folder"], typed_settings(options), _launch(options, forks), started, functions)


@contextmanager
def _early_fork_server(options: Options) -> Iterator[ForkServer]:
    """It imports torch while the launcher imports the rest and tries the environment."""
    with closing(ForkServer()) as forks:
        if not (options["serial"] or options["ray"]):
            forks.start()
        yield forks


def _launch(options: Options, forks: ForkServer) -> Launch:
    from rainbowx.launch.site import Launch

    if not options["serial"]:
        options = {**options, "redis": redis_url(options["redis"])}
    given = {field.name: options[field.name] for field in fields(Launch) if field.name in options}
    return Launch(**given, forks=forks)
