"""What the user asks for. Later sources win: preset and agent, file, `--set`."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic

from rainbowx_core.arguments import parse_literal
from rainbowx_core.errors import RainbowxError, suggest
from rainbowx_core.presets import AGENTS, PICKED_PRESETS, PRESETS, starting_point
from rainbowx_core.settings import KEYS, Settings, first_problem

Values = dict[str, Any]  # by dotted key

LIMITS = ("run.steps", "run.minutes", "run.until_return")
MAX_FILE_CHARACTERS = 1_000_000
_KWARGS = ("env.kwargs", "eval.kwargs")


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Values:
    """Dotted keys from any mix of nested tables and dotted keys. Refuses unknown ones."""
    values: Values = {}
    for name, value in tables.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and (key in _KWARGS or any(known.startswith(f"{key}.") for known in KEYS)):
            values |= flatten(value, f"{key}.")
        elif key in KEYS or key.startswith(tuple(f"{table}." for table in _KWARGS)):
            values[key] = value
        else:
            same_ending = [known for known in KEYS if known.partition(".")[2] == key.rpartition(".")[2]]
            key += f".{next(iter(value), '')}" if isinstance(value, Mapping) else ""
            raise RainbowxError(f"Unknown setting '{key}'.{suggest(key, same_ending or KEYS)}")
    return values


def read_file(path: str | os.PathLike[str]) -> Values:
    return flatten(read_toml(path))


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise RainbowxError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RainbowxError(f"{path} is not UTF-8 text. Save it as UTF-8, as TOML requires.") from None
    if len(text) > MAX_FILE_CHARACTERS:
        raise RainbowxError(f"{path} has over {MAX_FILE_CHARACTERS:,} characters, too many for a settings file.")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = f" It reads {text.split(chr(10))[int(place[1]) - 1][:200]!r}." if place else ""  # shows odd spaces
        raise RainbowxError(f"{path} is not valid TOML: {error}.{line}") from None


def parse_assignments(assignments: Iterable[str]) -> Values:
    """Each is KEY=VALUE."""
    values: Values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise RainbowxError(f"'{assignment}' must have the form SECTION.KEY=VALUE.")
        values |= flatten({key: _parse_value(text)})
    return values


def _parse_value(text: str) -> Any:
    """As in TOML; or as in Python for True, False, None and what is in brackets; or else as plain text."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    if text in ("True", "False", "None") or text.startswith(("(", "[", "{")):
        with suppress(ValueError):
            return parse_literal(text)
    return text


def validate(values: Values, *, together: bool = True) -> Settings:
    """Without `together`, rules between sections are not checked yet."""
    tables: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, name, *argument = key.split(".", 2)
        table = tables.setdefault(section, {})
        if argument and isinstance(table.setdefault(name, {}), dict):
            table[name][argument[0]] = value
        else:
            table[name] = value
    try:
        return Settings.model_validate(tables, context={"together": together})
    except pydantic.ValidationError as error:
        raise RainbowxError(f"Bad settings: {first_problem(error)}.") from None


def revise(settings: Settings, changes: Values) -> Settings:
    return validate(flatten(settings.to_tables()) | changes)


def _require_known(kind: str, name: str, known: Mapping[str, Values]) -> None:
    if name not in known:
        raise RainbowxError(f"Unknown {kind} '{name}'.{suggest(name, known)} The {kind}s are {', '.join(known)}.")


def unused_keys(asked: Values) -> dict[str, str]:
    """Those that would have no effect, each with the reason. With no preset named, under any that may be picked."""
    if "run.preset" not in asked:
        first, *others = (unused_keys(asked | {"run.preset": preset}) for preset in PICKED_PRESETS)
        return {key: reason for key, reason in first.items() if all(key in other for other in others)}
    settings = validate({"env.id": ""} | asked, together=False)
    _require_known("preset", settings.run.preset, PRESETS)
    _require_known("agent", settings.agent.name, AGENTS)
    start = starting_point(settings.run.preset, asked)
    return validate({"env.id": ""} | start | asked, together=False).unused()


def without_limits(values: Values, typed: Values) -> Values:
    """A limit that is typed replaces all earlier ones."""
    replaced = LIMITS if any(key in typed for key in LIMITS) else ()
    return {key: value for key, value in values.items() if key not in replaced}


class Asked:
    """A settings file and what was typed, checked as far as is possible without the environment."""

    def __init__(self, typed: Values, file: Values | None = None) -> None:
        file = file or {}
        for key, known in (("agent.name", AGENTS), ("run.preset", PRESETS)):
            # A file that describes another agent or preset must not undo the one named on the command line.
            if key in file and typed.get(key, file[key]) != file[key]:
                dropped = {name for values in known.values() for name in values} - {"agent.name"}
                file = {name: value for name, value in file.items() if name not in dropped}
        self.file, self.typed = file, typed
        self.values = file | typed
        if self.values.get("env.id") in (None, ""):
            raise RainbowxError("Name an environment, as in: rainbowx train CartPole-v1")
        if self.values.get("run.start_from"):  # what has an effect depends on that run too
            unused_keys(self.values)
        else:
            self.require_effect(self.values.get("run.preset"))

    def require_effect(self, preset: str | None, inherited: Values | None = None) -> None:
        """A file's key may be switched off from the command line, but a source must not set what it does not use."""
        choices = (inherited or {}) | {key: self.values[key] for key in self.values.keys() & {"agent.name"}}
        choices |= {} if preset is None else {"run.preset": preset}
        unused_in_file = unused_keys(choices | self.file)
        for key, reason in unused_keys(choices | self.values).items():
            if key in self.typed or (key in self.file and key in unused_in_file):
                raise RainbowxError(f"{key} would have no effect, because {reason}.")
