"""Plays whole episodes with the noise off."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rainbowx_actors.envs.step import Vector
from rainbowx_agent.acting import ActingPolicy
from rainbowx_core.settings import Settings
from rainbowx_core.user_metrics import Means


@dataclass
class Episodes:
    returns: list[float] = field(default_factory=list)  # raw
    lengths: list[int] = field(default_factory=list)
    cut_short: int = 0  # by eval.max_episode_steps
    info: Means = field(default_factory=Means)  # of their last steps

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)


def side_by_side(wanted: int, settings: Settings, counts_resets: bool) -> int:
    """Copies of an environment that goes through scenarios would each play the first few, so one plays them all."""
    return 1 if counts_resets else min(wanted, settings.eval.envs, settings.env.max_instances or wanted)


def play(
    policy: ActingPolicy, envs: Vector, settings: Settings, count: int, rng: np.random.Generator, episodes: Episodes
) -> Iterator[np.ndarray]:
    """Fills `episodes`. Yields each step's actions before it takes them, so that the caller can pause or watch.

    In each round every environment plays one episode to its end. Taking the first episodes to finish
    would favour short ones.
    """
    while (wanted := min(envs.count, count - len(episodes.returns))) > 0:
        policy.begin(envs.reset(rng))
        playing = np.arange(wanted)
        actions = np.zeros((envs.count, envs.spec.branches.count), np.int64)
        lengths, scores = np.zeros(wanted, np.int64), np.zeros(wanted)
        for _ in range(settings.eval.max_episode_steps):
            choice = policy.act(settings.eval.epsilon, rng, playing)
            actions[playing] = choice.actions
            yield actions
            step = envs.step(actions, playing.tolist())
            scores[playing] += step.rewards[playing]
            lengths[playing] += 1
            policy.remember(choice, step.rewards[playing], playing)
            policy.observe(step.frames, step.ended)
            for row in playing[step.ended[playing]].tolist():
                episodes.info.add(step.info(row))
            playing = playing[~step.ended[playing]]
            if not len(playing):
                break
        for row in playing.tolist():
            episodes.info.add(step.info(row))
        episodes.returns += scores.tolist()
        episodes.lengths += lengths.tolist()
        episodes.cut_short += len(playing)
