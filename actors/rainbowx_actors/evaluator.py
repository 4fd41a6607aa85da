"""The evaluator role: scores frozen weights while training goes on."""

import statistics
import time
from collections.abc import Generator, Iterator

from rainbowx_actors.camera import Camera
from rainbowx_actors.envs.step import Vector
from rainbowx_actors.episodes import Episodes, play
from rainbowx_agent.acting import ActingPolicy
from rainbowx_agent.devices import find_device
from rainbowx_core.intervals import margin
from rainbowx_core.messages import Averaged, Evaluation, Identity, Plan, Stamp, Weights
from rainbowx_core.role import Role
from rainbowx_core.transport import Channel

MAX_ADDED_EPISODES = 1_000
FEWEST_TO_GIVE_UP = 8  # episodes of a confirmation, since fewer say little of their spread
LAST_CLIP_SECONDS = 10  # that the run's end waits for a film


def may_confirm(returns: list[float], count: int, goal: float) -> bool:
    """Whether `count` fresh episodes confirm the goal, or before all are played, whether they still well might.

    Some evaluation is bound to be lucky, so they must clear it by enough that the user's own repeat of them would
    reach it too. Two means differ by √2 times the error of one.
    """
    played = len(returns)
    needed = 2**0.5 * margin(returns, 0.975) * (played / count) ** 0.5
    hope = statistics.stdev(returns) * (1 / played - 1 / count) ** 0.5  # one standard error of the final mean
    return statistics.fmean(returns) + hope - needed >= goal


class Evaluator(Role):
    def __init__(
        self,
        plan: Plan,
        channel: Channel,
        identity: Identity,
        envs: Vector,
        camera: Camera | None = None,
        card: str | None = None,
    ) -> None:
        super().__init__(plan, channel, identity)
        self.envs = envs
        self.camera = camera
        self.policy = ActingPolicy(self.settings, self.spec, find_device(card or self.settings.actor.device).name)
        self.episodes = self.fewest_episodes = max(self.settings.eval.episodes, envs.count)  # a pool moves all
        self.evaluated_at = self.plan.env_steps
        self.played_steps = 0  # in all evaluations, so that cheap ones leave room for a costly one
        self.stamp: Stamp | None = None  # of the weights that are under way, or were last
        self.under_way: Iterator[object] | None = None

    def step(self, timeout: float) -> bool:
        if self.under_way is None and not self.take_due_weights(timeout / 2):
            return False
        assert self.under_way
        if next(self.under_way, None) is None:
            self.under_way = None
        return True

    def take_due_weights(self, pause: float = 0) -> bool:
        """If there are any, the next steps play them, in place of any that are under way."""
        kind = Averaged if self.settings.learner.average_updates else Weights
        weights = self.channel.pull_weights(self._is_due, pause, kind)
        if weights:
            self.stamp, self.evaluated_at = weights.stamp, weights.stamp.env_steps
            self.under_way = self._evaluate(weights)
        return weights is not None

    def upkeep(self) -> None:
        if self.camera:
            self.camera.upkeep()

    def close(self) -> None:
        self.envs.close()
        if self.camera:
            self.camera.close()

    def _is_due(self, stamp: Stamp) -> bool:
        self.finished = self.finished and stamp.final  # the learner may have been started again
        if stamp.final:
            return not self.finished
        if self.settings.run.start_from and not (self.stamp or self.plan.launch):
            return True  # so that the weights which the run starts with are the ones to beat
        settings = self.settings.eval
        due: float = self.evaluated_at + settings.every_steps
        if settings.share:  # until one has been played, training's episodes say what it will cost
            begun = stamp.episodes + self.settings.actor.count * self.settings.actor.envs
            length = min(stamp.env_steps / begun, settings.max_episode_steps)
            cost = self.played_steps or max(self.episodes * length, settings.min_steps)
            due = max(due, self.plan.env_steps + cost / settings.share)
        return stamp.updates > 0 and stamp.env_steps >= due

    def _evaluate(self, weights: Weights) -> Iterator[object]:
        self.policy.load(weights.tensors)
        goal, confirmed = self.settings.run.until_return, False
        episodes = yield from self._play(self.episodes)
        if self.episodes > 2 * len(episodes.returns):  # too few for their length: a lucky mean would stay the best
            episodes = yield from self._play(self.episodes)
        if goal is not None and episodes.mean >= goal:
            count = max(self.episodes, self.settings.eval.confirm_episodes)
            episodes = yield from self._play(count, goal)
            confirmed = len(episodes.returns) == count and may_confirm(episodes.returns, count, goal)
        result = Evaluation(weights, episodes.returns, confirmed, episodes.cut_short, episodes.info.means())
        while not self.channel.send(result, timeout=0.1):
            yield True
        if self.camera and not confirmed:
            self.camera.offer(weights, statistics.fmean(episodes.lengths))
            deadline = time.monotonic() + (LAST_CLIP_SECONDS if weights.stamp.final else 0)
            while time.monotonic() < deadline and self.camera.upkeep(pause=0.05):
                yield True
        self.finished = weights.stamp.final

    def _play(self, count: int, goal: float | None = None) -> Generator[object, None, Episodes]:
        """With a `goal` to confirm, it gives up once that is out of reach, so that newer weights get their turn."""
        episodes, played = Episodes(), 0
        while played < count:
            played = min(played + self.envs.count, count)
            yield from play(self.policy, self.envs, self.settings, played, self.rng, episodes)
            # Scenarios that come in a fixed order are no fair sample until all have been played.
            can_judge = played >= max(FEWEST_TO_GIVE_UP, self.fewest_episodes) and not self.plan.counts_resets
            if goal is not None and can_judge and not may_confirm(episodes.returns, count, goal):
                break
        self.played_steps += sum(episodes.lengths)
        # The count is fixed beforehand: stopping after so many steps would bias the mean.
        filling = int(self.settings.eval.min_steps / statistics.fmean(episodes.lengths))
        self.episodes = max(self.fewest_episodes, min(filling, MAX_ADDED_EPISODES))
        return episodes
