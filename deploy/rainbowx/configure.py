"""From what the user typed to the settings of a run. Later sources win: preset and agent, file, `--set`."""

import math
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pydantic

from rainbowx_core import machine, sizing
from rainbowx_core.errors import RainbowxError, suggest
from rainbowx_core.presets import AGENTS, DEFAULT_STEPS, PRESETS
from rainbowx_core.settings import KEYS, Settings

if TYPE_CHECKING:
    from rainbowx_actors.probe import Probe

Layer = dict[str, Any]  # by dotted key

LIMITS = ("run.steps", "run.minutes", "run.until_return")
MAX_FILE_BYTES = 2**20
_KWARGS = "env.kwargs"


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Layer:
    """Dotted keys from any mix of nested tables and dotted keys. Refuses unknown ones."""
    layer: Layer = {}
    for name, value in tables.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and (key == _KWARGS or any(known.startswith(f"{key}.") for known in KEYS)):
            layer |= flatten(value, f"{key}.")
        elif key in KEYS or key.startswith(f"{_KWARGS}."):
            layer[key] = value
        else:
            same_ending = [known for known in KEYS if known.partition(".")[2] == key.rpartition(".")[2]]
            key += f".{next(iter(value), '')}" if isinstance(value, Mapping) else ""
            raise RainbowxError(f"Unknown setting '{key}'.{suggest(key, same_ending or KEYS)}")
    return layer


def read_file(path: str | os.PathLike[str]) -> Layer:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise RainbowxError(f"{path} is over {MAX_FILE_BYTES:,} bytes, which is too large for a settings file.")
        return flatten(tomllib.loads(data.decode("utf-8-sig")))
    except OSError as error:
        raise RainbowxError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RainbowxError(f"{path} is not UTF-8 text. Save it as UTF-8, as TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        raise RainbowxError(f"{path} is not valid TOML: {error}.") from None


def parse_assignments(assignments: Iterable[str]) -> Layer:
    """Each is KEY=VALUE, with the value as in TOML, as in Python for True and False, or else as plain text."""
    layer: Layer = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise RainbowxError(f"'{assignment}' must have the form SECTION.KEY=VALUE.")
        try:
            value = tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        layer |= flatten({key: value})
    return layer


def validate(layer: Layer, *, together: bool = True) -> Settings:
    """Without `together`, rules between sections are not checked yet."""
    tables: dict[str, dict[str, Any]] = {}
    for key, value in layer.items():
        section, name, *argument = key.split(".", 2)
        table = tables.setdefault(section, {})
        if argument and isinstance(table.setdefault(name, {}), dict):
            table[name][argument[0]] = value
        else:
            table[name] = value
    try:
        return Settings.model_validate(tables, context={"together": together})
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        key = ".".join(map(str, first["loc"][:2]))
        problem = f"{key} cannot be {first['input']!r}: {message[0].lower()}{message[1:]}" if key else message
        raise RainbowxError(f"Bad settings: {problem}.") from None


def _choose(kind: str, name: str, known: Mapping[str, Layer]) -> Layer:
    if name not in known:
        raise RainbowxError(f"Unknown {kind} '{name}'.{suggest(name, known)} The {kind}s are {', '.join(known)}.")
    return known[name]


def merge(file: Layer, typed: Layer) -> Layer:
    """What the user asks for, checked as far as is possible without the environment."""
    file = dict(file)
    for key, known in (("agent.name", AGENTS), ("run.preset", PRESETS)):
        # A file that describes another agent or preset must not undo the one named on the command line.
        if key in file and typed.get(key, file[key]) != file[key]:
            dropped = {name for layer in known.values() for name in layer}
            file = {name: value for name, value in file.items() if name not in dropped}
    asked = file | typed
    if "env.id" not in asked:
        raise RainbowxError("Name an environment, as in: rainbowx train CartPole-v1")
    settings = validate(asked, together=False)
    _choose("preset", settings.run.preset, PRESETS)
    agent = _choose("agent", settings.agent.name, AGENTS)

    # A file's key may be switched off from the command line, but a source must not set what it does not use.
    unused = validate(agent | asked, together=False).unused()
    file_agent = AGENTS.get(file.get("agent.name", settings.agent.name), agent)
    unused_in_file = validate({"env.id": ""} | file_agent | file, together=False).unused()
    for key, reason in unused.items():
        if key in typed or (key in file and key in unused_in_file):
            raise RainbowxError(f"{key} would have no effect, because {reason}.")
    return asked


def complete(asked: Layer, probe: "Probe", *, serial: bool, local: bool) -> tuple[Settings, list[str]]:
    """Fill in what follows from the environment and the machine. Also returns what the user should be told.

    `local` says that the learner runs on this machine.
    """
    has_image = any(leaf.kind == "image" for leaf in probe.spec.leaves)
    fitting = "atari" if probe.atari else "pixels" if probe.spec.has_large_image else "grid" if has_image else "classic"
    preset = asked.get("run.preset", fitting)
    layer = PRESETS[preset] | AGENTS[asked.get("agent.name", "rainbow")] | {"run.preset": preset}
    if not probe.atari:
        layer.pop("env.terminal_on_life_loss", None)
    if not validate(layer | asked, together=False).env.clip_rewards:
        layer.pop("agent.support", None)  # a preset's fixed support suits only clipped rewards
    if probe.max_episode_steps:
        layer["eval.max_episode_steps"] = probe.max_episode_steps
    if not any(key in asked for key in LIMITS):
        layer |= {"run.steps": DEFAULT_STEPS[preset], "run.until_return": probe.reward_threshold}
    settings = validate(layer | asked)
    if settings.env.terminal_on_life_loss and not probe.atari:
        raise RainbowxError("env.terminal_on_life_loss would have no effect, because this is not an Atari game.")

    device = machine.resolve_device(settings.learner.device) if local else "cuda"
    layer |= _share_cores(settings, probe, device, asked.get("actor.count") and settings.actor.count, serial)
    settings, notes = validate(layer | asked), []
    if "replay.capacity" not in asked and preset != "atari-paper":
        share = 0.6 * machine.available_memory() / _host_bytes(settings, probe, device)
        if share < 1:
            smallest = max(settings.replay.min_size, settings.actor.block_size)
            layer["replay.capacity"] = max(smallest, int(share * settings.replay.capacity) // 1000 * 1000)
            settings = validate(layer | asked)
            notes.append(f"The replay holds {settings.replay.capacity:,} transitions, to fit this machine's memory.")
    require_fit(settings, probe, device)
    return settings, notes


def _share_cores(settings: Settings, probe: "Probe", device: str, actors: int | None, serial: bool) -> Layer:
    """As many actors as the learner can keep up with, by rough rates. The learner gets the other cores."""
    cores, large = machine.cores(), probe.spec.has_large_image
    samples_per_second = (1_500 * cores if device == "cpu" else 400_000) if large else 100_000
    step_seconds = probe.step_seconds + (2e-4 if large else 2e-5)
    needed = math.ceil(step_seconds * samples_per_second / (settings.replay.samples_per_insert or 1))
    spare = max(1, cores // 2 if large and device == "cpu" else cores - 2)
    actors = actors or (1 if serial else min(needed, spare))
    if device != "cpu" or not large:  # small networks are all overhead, which threads only add to
        return {"actor.count": actors, "learner.threads": 1}
    return {"actor.count": actors, "learner.threads": cores if serial or cores == 2 else max(1, cores - actors)}


def _host_bytes(settings: Settings, probe: "Probe", device: str) -> float:
    ring = sizing.ring_frames(settings) * probe.spec.frame_bytes
    if device == "cuda":  # on another machine, whose learner checks for itself
        ring = 0
    elif device != "cpu":
        import torch

        ring *= ring > sizing.GPU_SHARE * 0.9 * torch.cuda.get_device_properties(device).total_memory
    return ring + sizing.service_bytes(settings, probe.compressed_frame_bytes)


def require_fit(settings: Settings, probe: "Probe", device: str) -> None:
    needed, available = _host_bytes(settings, probe, device), machine.available_memory()
    if needed > 0.9 * available:
        raise RainbowxError(
            f"A replay of {settings.replay.capacity:,} transitions needs about {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:.1f} GB is available. "
            f"Set replay.capacity to at most {int(0.8 * available / needed * settings.replay.capacity):,}."
        )
    block_bytes = sizing.block_frames(settings) * probe.spec.frame_bytes
    if block_bytes > sizing.MAX_BLOCK_BYTES:
        raise RainbowxError(
            f"One block's frames take {block_bytes / 1e6:,.0f} MB, "
            f"and the limit is {sizing.MAX_BLOCK_BYTES / 1e6:.0f} MB. Lower actor.envs or actor.block_steps."
        )
