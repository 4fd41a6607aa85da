"""An actor that lends its environment to the evaluator, where there can be only one."""

import gc

import numpy as np
from msgspec.structs import replace

from rainbowx_actors.actor import Actor
from rainbowx_actors.envs.source import Source
from rainbowx_actors.envs.step import Step
from rainbowx_actors.envs.vector import make_vector
from rainbowx_actors.evaluator import Evaluator
from rainbowx_core.messages import Identity, Plan
from rainbowx_core.transport import Channel


class TurnTaker(Actor):
    """An evaluation that is due waits for the end of the training episode, or for eval.max_episode_steps more.

    One that is held out, or that must not see what callbacks have changed, has its own copy made for it meanwhile.
    """

    def __init__(self, plan: Plan, channel: Channel, identity: Identity, source: Source, scored: Source) -> None:
        super().__init__(plan, channel, identity, source)
        self.scored = scored
        self.swapped = False
        self.evaluator = Evaluator(plan, channel, replace(identity, role="evaluator", index=0), self.envs)
        self.lent = False
        self.waited_steps = 0

    def step(self, timeout: float) -> bool:
        evaluator = self.evaluator
        if self.lent:
            if not self.swapped and (self.settings.holds_out or self.calls.known):
                self._release()
                self.envs = evaluator.envs = make_vector(self.scored, 1, evaluator.rng, self.spec)
                self.swapped = True
            evaluator.turn(timeout)
            if evaluator.under_way is None:
                self._take_back()
            return True
        if self.unsent or self.stamp is None:  # between blocks
            evaluator.take_due_weights()
            if evaluator.under_way and evaluator.stamp and evaluator.stamp.final:
                self.lent = True
                self._begin_blocks()  # the episode under way will not go on
                return True
        return super().step(timeout)

    def upkeep(self) -> None:
        if not self.lent:
            self.calls.make_new(self.envs)
            self.evaluator.report()

    def _take_back(self) -> None:
        if self.swapped:
            self._release()
            self._make_environments()
            self.evaluator.envs = self.envs
        else:
            self._begin_episodes()
        self.lent, self.swapped, self.waited_steps = False, False, 0

    def _release(self) -> None:
        """The copy may hold what the next one needs, until it is collected."""
        self.envs.close()
        gc.collect()

    def _move(self, actions: np.ndarray) -> Step:
        step = super()._move(actions)
        if self.evaluator.under_way:
            self.waited_steps += 1
            self.lent = bool(step.completed[0]) or self.waited_steps >= self.settings.eval.max_episode_steps
        return step.abandoning_all() if self.lent else step
