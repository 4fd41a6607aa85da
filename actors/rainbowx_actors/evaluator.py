"""The evaluator role: scores frozen weights while training goes on."""

import statistics
import time
from collections.abc import Generator, Iterator

from rainbowx_actors.envs.source import Source
from rainbowx_actors.envs.vector import make_vector
from rainbowx_actors.episodes import Episodes, play, side_by_side
from rainbowx_actors.film import Film, record_clip
from rainbowx_agent.acting import ActingPolicy
from rainbowx_agent.devices import find_device
from rainbowx_core.errors import RainbowxError
from rainbowx_core.intervals import margin
from rainbowx_core.messages import Clip, Evaluation, Event, Identity, Plan, Stamp, Watcher, Weights
from rainbowx_core.role import Role
from rainbowx_core.transport import Channel

MAX_ADDED_EPISODES = 1_000


class Evaluator(Role):
    def __init__(
        self, plan: Plan, channel: Channel, identity: Identity, source: Source, timed_clips: bool = True
    ) -> None:
        """Without `timed_clips` nothing is filmed, so that the clock cannot affect a run."""
        super().__init__(plan, channel, identity)
        self.source = source
        self.can_film = timed_clips
        self.filmed_at = time.monotonic()
        self.film_seconds = 0.6  # what the last clip took; a guess at first
        self.watcher: Watcher | None = None
        self.policy = ActingPolicy(self.settings, self.spec, find_device(self.settings.actor.device).name)
        count = side_by_side(self.settings.eval.episodes, plan.counts_resets)
        self.envs = make_vector(source, count, self.rng, self.spec)
        self.episodes = self.settings.eval.episodes
        self.evaluated_at = self.plan.env_steps
        self.under_way: Iterator[object] | None = None

    def step(self, timeout: float) -> bool:
        if self.under_way is None:
            weights = self.channel.pull_weights(self._is_due, timeout / 2)
            if weights is None:
                return False
            self.under_way = self._evaluate(weights)
        if next(self.under_way, None) is None:
            self.under_way = None
        return True

    def close(self) -> None:
        self.envs.close()

    def _is_due(self, stamp: Stamp) -> bool:
        self.finished = self.finished and stamp.final  # the learner may have been started again
        return (stamp.final and not self.finished) or (
            stamp.updates > 0 and stamp.env_steps >= self.evaluated_at + self.settings.eval.every_steps
        )

    def _evaluate(self, weights: Weights) -> Iterator[object]:
        self.policy.load(weights.tensors)
        self.evaluated_at = weights.stamp.env_steps
        goal, confirmed = self.settings.run.until_return, False
        episodes = yield from self._play(self.episodes)
        if self.episodes > 2 * len(episodes.returns):  # too few for their length: a lucky mean would stay the best
            episodes = yield from self._play(self.episodes)
        if goal is not None and episodes.mean >= goal:
            # Some evaluation is bound to be lucky, so fresh episodes must clear the goal by enough that the user's
            # own repeat of them would reach it too. Two means differ by √2 times the error of one.
            episodes = yield from self._play(max(self.episodes, self.settings.eval.confirm_episodes))
            confirmed = episodes.mean - 2**0.5 * margin(episodes.returns, 0.975) >= goal
        while not self.channel.send(Evaluation(weights, episodes.returns, confirmed, episodes.cut_short), timeout=0.1):
            yield True
        if not confirmed and self._clip_is_due(weights.stamp):
            yield from self._film(weights.stamp, statistics.fmean(episodes.lengths))
        self.finished = weights.stamp.final

    def _play(self, count: int) -> Generator[object, None, Episodes]:
        episodes = Episodes()
        yield from play(self.policy, self.envs, self.settings, count, self.rng, episodes)
        # The count is fixed beforehand: stopping after so many steps would bias the mean.
        filling = int(self.settings.eval.min_steps / statistics.fmean(episodes.lengths))
        self.episodes = max(self.settings.eval.episodes, min(filling, MAX_ADDED_EPISODES))
        return episodes

    def _clip_is_due(self, stamp: Stamp) -> bool:
        """Filming takes 1% of the evaluator's time, or a tenth while someone watches and for the last weights."""
        watcher, self.watcher = self.watcher, self.channel.latest(Watcher)
        share = 0.1 if stamp.final or watcher != self.watcher else 0.01
        return self.can_film and (time.monotonic() - self.filmed_at) * share >= self.film_seconds

    def _film(self, stamp: Stamp, steps: float) -> Iterator[object]:
        start = time.monotonic()
        try:
            gif, score = yield from record_clip(Film(self.source, self.policy, self.settings), stamp.updates, steps)
            self.channel.send(Clip(gif, stamp.env_steps, score))
        except RainbowxError as error:
            self.can_film = False
            self.channel.send(Event("info", f"No episodes are filmed. {error}", "evaluator"))
        self.filmed_at = time.monotonic()
        self.film_seconds = self.filmed_at - start
