"""How many copies of the environment a run makes, and how much it evaluates on them, where they are scarce or dear."""

from rainbowx.prepare.asked import Values
from rainbowx_actors.envs.probe import Probe
from rainbowx_core.errors import RainbowxError
from rainbowx_core.settings import Settings

FEW_COPIES = 4  # for training, of an environment that is slow to make
EVALUATORS_PART = 0.2  # of env.max_instances
# From here up the environment is what a run costs. Far below, its steps are nearly free beside the learner's.
COSTLY_STEP_SECONDS = 5e-4
FRUGAL_EVALUATION = {"eval.share": 0.1, "eval.episodes": 5, "eval.min_steps": 300}


def frugal_evaluation(asked: Values, probe: Probe) -> Values:
    """Defaults. The Atari presets have their own, and an interval that is asked for holds."""
    values: Values = {"eval.envs": 1} if probe.scored.slow_to_make else {}
    if probe.scored.step_seconds > COSTLY_STEP_SECONDS and not probe.atari and "eval.every_steps" not in asked:
        values |= FRUGAL_EVALUATION
    return values


def _copies_in(probe: Probe) -> int:
    return probe.pool_size or 1


def takes_turns(settings: Settings, probe: Probe) -> bool:
    limit = settings.env.max_instances
    return settings.eval.enabled and limit is not None and limit < _copies_in(probe) + _copies_in(probe.scored)


def evaluators_copies(settings: Settings, probe: Probe) -> int:
    if not settings.eval.enabled or takes_turns(settings, probe):
        return 0
    scored = probe.scored
    return scored.pool_size or (1 if scored.counts_resets else min(settings.eval.envs, settings.eval.episodes))


def evaluators_part(limit: int) -> int:
    return max(1, int(EVALUATORS_PART * limit))


def room_to_train(settings: Settings, probe: Probe) -> int | None:
    """The copies that env.max_instances leaves to the actors."""
    limit = settings.env.max_instances
    return None if limit is None else limit - evaluators_copies(settings, probe)


def spare_copies(settings: Settings, probe: Probe) -> int | None:
    room = room_to_train(settings, probe)
    return None if room is None else room - settings.actor.count * settings.actor.envs


def why_no_film(settings: Settings, probe: Probe, serial: bool) -> str:
    """Empty if episodes can be filmed during training."""
    reasons = [
        (probe.scored.pool_size, "A vector environment cannot be filmed. Train on a single one to see it here."),
        (serial, "A serial run films nothing. Train without --serial to see an episode here."),
        (not settings.eval.enabled, "Only evaluations are filmed, and eval.enabled is false."),
        (
            takes_turns(settings, probe) or spare_copies(settings, probe) == 0,
            "env.max_instances leaves no copy to film.",
        ),
    ]
    return next((reason for applies, reason in reasons if applies), "")


def require_within_limit(settings: Settings, probe: Probe) -> None:
    actor = settings.actor
    if probe.pool_size not in (None, actor.envs):
        raise RainbowxError(f"actor.envs is {actor.envs}, but the vector environment has {probe.pool_size} copies.")
    if (spare_copies(settings, probe) or 0) < 0:
        raise RainbowxError(
            f"env.max_instances is {settings.env.max_instances}, too few for actor.count ({actor.count}) × "
            f"actor.envs ({actor.envs}) copies in training and {evaluators_copies(settings, probe)} in evaluation."
        )
