"""From what was asked, the environment and the hardware to a run's settings. Nothing here looks at the machine."""

import math
from dataclasses import dataclass

from rainbowx.prepare import copies
from rainbowx.prepare.asked import LIMITS, Values, validate
from rainbowx.prepare.hardware import Hardware, most_actors, replay_bytes, require_fit
from rainbowx_actors.envs.probe import Probe
from rainbowx_core import sizing
from rainbowx_core.errors import RainbowxError
from rainbowx_core.presets import DEFAULT_STEPS, MOST_ACTORS, starting_point
from rainbowx_core.settings import Settings

WAITING_ACTORS = 8
MANY_JOINTS = 3  # dimensions of a continuous action


@dataclass(frozen=True)
class Recipe:
    """What was asked, and all that learning depends on. It is chosen once, and a resume keeps it."""

    values: Values
    shared_envs: int | None  # the environments that the actors divide between them, if they do
    notes: tuple[str, ...] = ()  # for the user


@dataclass(frozen=True)
class Derived:
    recipe: Recipe
    fitted: dict[str, int]  # the settings that follow from the hardware, and so are derived at each launch
    settings: Settings  # both together


def derive(asked: Values, probe: Probe, hardware: Hardware, kept: Recipe | None = None) -> Derived:
    """`kept` is the recipe of a run that is being resumed. Refuses what cannot work, or would not fit."""
    recipe = kept or _choose_recipe(asked, probe, hardware)
    values = recipe.values | asked
    settings = validate(values, together=False)
    actors = settings.actor.count if "actor.count" in values else _count_actors(settings, probe, hardware, values)
    room = copies.room_to_train(settings, probe)
    if room is not None and "actor.count" not in values:
        actors = max(1, min(actors, room // (1 if recipe.shared_envs else settings.actor.envs)))
    fitted = {"actor.count": actors, "learner.threads": _count_threads(settings, probe, hardware, actors)}
    if hardware.layout == "joined":  # no actor starts here, and the first to join may stay alone
        fitted["actor.count"] = 1
    if recipe.shared_envs:
        fitted["actor.envs"] = math.ceil(recipe.shared_envs / fitted["actor.count"])
        if room is not None:
            fitted["actor.envs"] = max(
                1, min(fitted["actor.envs"], room // values.get("actor.count", fitted["actor.count"]))
            )
    fitted = {key: value for key, value in fitted.items() if key not in values}
    settings = validate(values | fitted)
    copies.require_within_limit(settings, probe)
    require_fit(settings, probe, hardware)
    return Derived(recipe, fitted, settings)


def _choose_recipe(asked: Values, probe: Probe, hardware: Hardware) -> Recipe:
    values = _suit_environment(asked, probe, asked.get("run.preset") or _fitting_preset(probe, hardware))
    for key in ("actor.block_steps" if probe.pool_size else "actor.envs", "actor.block_steps") * 4:
        # Very large frames go in smaller blocks.
        settings = validate(values | asked)
        if sizing.block_frames(settings) * probe.spec.frame_bytes > sizing.MAX_BLOCK_BYTES / 4:
            values[key] = max(1, getattr(settings.actor, key.removeprefix("actor.")) // 2)
    settings, notes = validate(values | asked), []
    share = 0.6 * hardware.memory / replay_bytes(settings, probe, hardware)
    if share < 1 and "replay.capacity" not in asked and settings.run.preset != "atari-paper":
        smallest = max(settings.actor.block_size, settings.replay.min_size if "replay.min_size" in asked else 200)
        values["replay.capacity"] = capacity = max(smallest, int(share * settings.replay.capacity) // 100 * 100)
        values["replay.min_size"] = min(settings.replay.min_size, capacity // 2)
        notes.append(f"The replay holds {capacity:,} transitions, to fit this machine's memory.")
    if copies.takes_turns(settings, probe):
        notes.append("Evaluation takes turns with training, on the same environment.")
    elif settings.eval.enabled and settings.eval.share and not probe.atari:
        notes.append(f"Evaluation plays about {settings.eval.share:.0%} as many steps as training.")
    if probe.slow_to_make:
        notes.append(f"The environment takes {probe.make_seconds:.2g} s to make, and the run waits for each copy.")
    if "actor.envs" in asked or not _shares_environments(settings, probe):
        return Recipe(values | asked, None, tuple(notes))
    values.pop("actor.envs", None)
    shared = min(settings.actor.envs, copies.room_to_train(settings, probe) or settings.actor.envs)
    return Recipe(values | asked, max(1, shared), tuple(notes))


def _suit_environment(asked: Values, probe: Probe, preset: str) -> Values:
    """The preset and the agent, without what this environment has no use for, and the limits that it implies."""
    has_image = any(leaf.kind == "image" for leaf in probe.spec.leaves)
    values = starting_point(preset, asked)
    if not has_image:
        values.pop("agent.convolutions", None)
    if probe.spec.branches.count > 1:  # it tries each branch's values, and bursts must try their combinations
        values.pop("agent.novelty", None)
    if not any(leaf.is_byte_grid for leaf in probe.spec.leaves):
        values.pop("env.code_bits", None)
        if asked.get("env.code_bits"):
            raise RainbowxError(
                "env.code_bits would have no effect, because the observation has no small image of bytes."
            )
    if probe.spec.bins:
        values["agent.bins"] = probe.spec.bins
    elif asked.get("agent.bins"):
        raise RainbowxError("agent.bins would have no effect, because the action space is not a Box.")
    if not probe.atari:
        values.pop("env.terminal_on_life_loss", None)
    if not validate(values | asked, together=False).env.clip_rewards:
        values.pop("agent.support", None)  # a preset's fixed support suits only clipped rewards
    if probe.scored.max_episode_steps:
        values["eval.max_episode_steps"] = probe.scored.max_episode_steps
    given = validate(values | asked, together=False)
    values |= copies.frugal_evaluation(asked, probe)
    if limit := given.env.max_instances:
        values["eval.envs"] = min(values.get("eval.envs", given.eval.envs), copies.evaluators_part(limit))
    if probe.pool_size or probe.slow_to_make:
        values["actor.envs"] = probe.pool_size or min(given.actor.envs, copies.FEW_COPIES)
    if not any(key in asked for key in LIMITS):
        values["run.steps"] = DEFAULT_STEPS[preset]
        values["run.until_return"] = probe.scored.reward_threshold if given.eval.enabled else None
    settings = validate(values | asked)
    if settings.env.terminal_on_life_loss and not probe.atari:
        raise RainbowxError("env.terminal_on_life_loss would have no effect, because this is not an Atari game.")
    if settings.agent.convolutions != "nature" and not has_image:
        raise RainbowxError("agent.convolutions would have no effect, because the observation holds no image.")
    if settings.agent.convolutions in ("small", "coarse") and not probe.spec.has_large_image:
        raise RainbowxError(f"The '{settings.agent.convolutions}' agent.convolutions need an image of at least 64×64.")
    return values


def _fitting_preset(probe: Probe, hardware: Hardware) -> str:
    if probe.atari:
        return "atari-cpu" if hardware.device.name == "cpu" else "atari"
    if probe.spec.has_large_image:
        return "pixels"
    kinds = {leaf.kind for leaf in probe.spec.leaves}
    if probe.revisits or kinds == {"category"}:
        return "tabular"
    if "image" in kinds:
        return "grid"
    if probe.spec.bins and probe.spec.branches.count >= MANY_JOINTS:
        return "control"
    return "shaped" if probe.shaped else "classic"


def _shares_environments(settings: Settings, probe: Probe) -> bool:
    """More environments in all would learn less per step: their data is staler, and each is played less far.

    Actors keep theirs where they need large batches to be quick, and where no limiter holds them back.
    """
    if probe.pool_size:
        return False
    if settings.run.preset in MOST_ACTORS or settings.env.max_instances or probe.slow_to_make:
        return True
    return not probe.spec.has_large_image and settings.replay.samples_per_insert > 0


def _count_actors(settings: Settings, probe: Probe, hardware: Hardware, values: Values) -> int:
    """As many as the learner can keep up with, by rough rates. On a cluster, as many as there is room for."""
    if hardware.layout == "serial":
        return 1
    cores, large, on_cpu = hardware.cores, probe.spec.has_large_image, hardware.device.name == "cpu"
    if hardware.layout == "cluster":
        fitted = _count_threads(settings, probe, hardware, 0)
        threads = settings.learner.threads if "learner.threads" in values else fitted
        actors = max(1, cores - min(threads, hardware.learner_cores))
    else:
        samples_per_second = (1_500 * cores if on_cpu else 400_000) if large else 100_000
        step_seconds = probe.step_seconds + (2e-4 if large else 2e-5)
        needed = math.ceil(step_seconds * samples_per_second / (settings.replay.samples_per_insert or 1))
        spare = max(1, cores // 2 if large and on_cpu else cores - 2)
        if probe.waits and not large:  # such actors need no core each, and divide the environments between them
            spare = max(spare, WAITING_ACTORS)
        actors = min(needed, spare, most_actors(hardware))
        if probe.slow_to_make:
            actors = min(actors, max(1, copies.FEW_COPIES // (probe.pool_size or 1)))
    return min(actors, MOST_ACTORS.get(settings.run.preset, actors))


def _count_threads(settings: Settings, probe: Probe, hardware: Hardware, actors: int) -> int:
    """The learner gets the cores that the actors leave."""
    cores = hardware.learner_cores
    if hardware.device.name != "cpu" or not probe.spec.has_large_image:
        return 1  # small networks are all overhead, which threads only add to
    if hardware.layout == "cluster":
        return max(1, cores // 2)
    actor_idles = cores == 2 and not settings.agent.halves_images  # beside a learner that is so much slower
    return cores if hardware.layout == "serial" or actor_idles else max(1, cores - actors)
