"""The settings that follow from the environment and the machine, and whether a run fits there."""

import math

from rainbowx.prepare.asked import LIMITS, Values, validate
from rainbowx_actors.envs.probe import Probe
from rainbowx_core import machine, sizing
from rainbowx_core.errors import RainbowxError
from rainbowx_core.presets import DEFAULT_STEPS, PRESETS, starting_point
from rainbowx_core.settings import KEYS, Settings

WAITING_ACTORS = 8


def complete(asked: Values, probe: Probe, *, serial: bool, local: bool) -> tuple[Settings, list[str]]:
    """Fill in what follows from the environment and the machine. Also returns what the user should be told.

    `local` says that the learner runs on this machine.
    """
    has_image = any(leaf.kind == "image" for leaf in probe.spec.leaves)
    preset = asked.get("run.preset") or _fitting_preset(probe)
    values = starting_point(preset, asked)
    if not has_image:
        values.pop("agent.convolutions", None)
    if not probe.atari:
        values.pop("env.terminal_on_life_loss", None)
    if not validate(values | asked, together=False).env.clip_rewards:
        values.pop("agent.support", None)  # a preset's fixed support suits only clipped rewards
    if probe.max_episode_steps:
        values["eval.max_episode_steps"] = probe.max_episode_steps
    if not any(key in asked for key in LIMITS):
        values |= {"run.steps": DEFAULT_STEPS[preset], "run.until_return": probe.reward_threshold}
    settings = validate(values | asked)
    if settings.env.terminal_on_life_loss and not probe.atari:
        raise RainbowxError("env.terminal_on_life_loss would have no effect, because this is not an Atari game.")
    if settings.agent.convolutions != "nature" and not has_image:
        raise RainbowxError("agent.convolutions would have no effect, because the observation holds no image.")
    if settings.agent.convolutions == "small" and not probe.spec.has_large_image:
        raise RainbowxError("The 'small' agent.convolutions need an image of at least 64×64.")

    device = learner_device(settings, local)
    values |= share_cores(settings, probe, device, asked.get("actor.count") and settings.actor.count, serial)
    values |= share_environments(validate(values | asked), probe, values["actor.count"])
    for key in ("actor.envs", "actor.block_steps") * 4:  # very large frames go in smaller blocks
        settings = validate(values | asked)
        if sizing.block_frames(settings) * probe.spec.frame_bytes > sizing.MAX_BLOCK_BYTES / 4:
            values[key] = max(1, getattr(settings.actor, key.removeprefix("actor.")) // 2)
    settings, notes = validate(values | asked), []
    if "replay.capacity" not in asked and preset != "atari-paper":
        share = 0.6 * machine.available_memory() / _host_bytes(settings, probe, device)
        if share < 1:
            smallest = max(settings.actor.block_size, settings.replay.min_size if "replay.min_size" in asked else 200)
            values["replay.capacity"] = capacity = max(smallest, int(share * settings.replay.capacity) // 100 * 100)
            values["replay.min_size"] = min(settings.replay.min_size, capacity // 2)
            settings = validate(values | asked)
            notes.append(f"The replay holds {capacity:,} transitions, to fit this machine's memory.")
    require_fit(settings, probe, device)
    return settings, notes


def _fitting_preset(probe: Probe) -> str:
    if probe.spec.has_large_image:
        return "atari" if probe.atari else "pixels"
    kinds = {leaf.kind for leaf in probe.spec.leaves}
    return "grid" if "image" in kinds else "tabular" if kinds == {"category"} else "classic"


def learner_device(settings: Settings, local: bool) -> str:
    """Also refuses a device that the learner or the actors would not find. On a cluster, its launcher does that."""
    if not local:
        return "cuda"
    machine.resolve_device(settings.actor.device)
    return machine.resolve_device(settings.learner.device)


def share_cores(settings: Settings, probe: Probe, device: str, actors: int | None, serial: bool) -> Values:
    """As many actors as the learner can keep up with, by rough rates. The learner gets the other cores."""
    cores, large = machine.cores(), probe.spec.has_large_image
    samples_per_second = (1_500 * cores if device == "cpu" else 400_000) if large else 100_000
    step_seconds = probe.step_seconds + (2e-4 if large else 2e-5)
    needed = math.ceil(step_seconds * samples_per_second / (settings.replay.samples_per_insert or 1))
    spare = max(1, cores // 2 if large and device == "cpu" else cores - 2)
    if probe.waits and not large:  # such actors need no core each, and divide the environments between them
        spare = max(spare, WAITING_ACTORS)
    actors = actors or (1 if serial else min(needed, spare))
    if device != "cpu" or not large:  # small networks are all overhead, which threads only add to
        return {"actor.count": actors, "learner.threads": 1}
    return {"actor.count": actors, "learner.threads": cores if serial or cores == 2 else max(1, cores - actors)}


def share_environments(settings: Settings, probe: Probe, actors: int) -> Values:
    """More environments in all would learn less per step: their data is staler, and each is played less far.

    Actors keep theirs where they need large batches to be quick, and where no limiter holds them back.
    """
    if probe.spec.has_large_image or not settings.replay.samples_per_insert:
        return {}
    in_all = PRESETS[settings.run.preset].get("actor.envs", KEYS["actor.envs"].default)
    return {"actor.envs": min(settings.actor.envs, math.ceil(in_all / actors))}


def _host_bytes(settings: Settings, probe: Probe, device: str) -> float:
    ring = sizing.cache_bytes(settings, probe.spec, probe.atari)
    if device == "cuda":  # on another machine, whose learner checks for itself
        ring = 0
    elif device != "cpu":
        import torch

        ring *= ring > sizing.GPU_SHARE * 0.9 * torch.cuda.get_device_properties(device).total_memory
    return ring + sizing.service_bytes(settings, probe.compressed_frame_bytes)


def require_fit(settings: Settings, probe: Probe, device: str) -> None:
    needed, available = _host_bytes(settings, probe, device), machine.available_memory()
    if needed > 0.9 * available:
        raise RainbowxError(
            f"A replay of {settings.replay.capacity:,} transitions needs about {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:.1f} GB is available. "
            f"Set replay.capacity to at most {int(0.8 * available / needed * settings.replay.capacity):_}."
        )
    block_bytes = sizing.block_frames(settings) * probe.spec.frame_bytes
    if block_bytes > sizing.MAX_BLOCK_BYTES:
        raise RainbowxError(
            f"One block's frames take {block_bytes / 1e6:,.0f} MB, "
            f"and the limit is {sizing.MAX_BLOCK_BYTES / 1e6:.0f} MB. Lower actor.envs or actor.block_steps."
        )
