"""What a user must be told before trusting a run's result."""

from collections.abc import Iterator

from rainbowx_core.messages import Evaluation
from rainbowx_core.settings import Settings
from rainbowx_core.user_metrics import MOST_NAMES

MISSING_CALLBACKS = (
    "The run goes on without the callbacks that it was given as functions. "
    "To keep them, pass them again: rainbowx.resume(folder, callbacks=[...])."
)


def cut_episodes(evaluation: Evaluation, settings: Settings) -> str:
    return (
        f"{evaluation.cut_short} of {len(evaluation.returns)} evaluation episodes had not ended after "
        f"eval.max_episode_steps ({settings.eval.max_episode_steps:,}), and are scored up to there."
    )


def too_many_names(name: str) -> str:
    return f"Only {MOST_NAMES} names of the environment's info are kept as metrics. Among those left out is {name!r}."


def never_done(totals: dict[str, float], settings: Settings) -> Iterator[str]:
    """For a run that has ended."""
    steps = int(totals["env_steps"])
    if not totals["updates"]:
        weights = "those that it started from" if settings.run.start_from else "untrained"
        yield (
            f"No update was made, so the weights are {weights}. Training begins after replay.min_size "
            f"({settings.replay.min_size:,}) steps, and the run has {steps:,}."
        )
    if steps and not totals["episodes"]:
        yield (
            f"No training episode ended in {steps:,} steps. "
            "If that is not meant, give the environment a time limit, with gymnasium.wrappers:TimeLimit."
        )
