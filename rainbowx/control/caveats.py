"""What a user must be told before trusting a run's result."""

from collections.abc import Iterator

from rainbowx_core.messages import Evaluation
from rainbowx_core.settings import Settings


def cut_episodes(evaluation: Evaluation, settings: Settings) -> str:
    return (
        f"{evaluation.cut_short} of {len(evaluation.returns)} evaluation episodes had not ended after "
        f"eval.max_episode_steps ({settings.eval.max_episode_steps:,}), and are scored up to there."
    )


def never_done(totals: dict[str, float], settings: Settings) -> Iterator[str]:
    """For a run that has ended."""
    steps = int(totals["env_steps"])
    if not totals["updates"]:
        yield (
            "No update was made, so the weights are untrained. Training begins after replay.min_size "
            f"({settings.replay.min_size:,}) steps, and the run has {steps:,}."
        )
    if steps and not totals["episodes"]:
        yield (
            f"No training episode ended in {steps:,} steps. "
            "If that is not meant, give the environment a time limit, with gymnasium.wrappers:TimeLimit."
        )
