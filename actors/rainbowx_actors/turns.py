"""An actor that lends its environment to the evaluator, where there can be only one."""

import numpy as np
from msgspec.structs import replace

from rainbowx_actors.actor import Actor
from rainbowx_actors.envs.source import Source
from rainbowx_actors.envs.step import Step
from rainbowx_actors.evaluator import Evaluator
from rainbowx_core.messages import Identity, Plan
from rainbowx_core.transport import Channel


class TurnTaker(Actor):
    """An evaluation that is due waits for the end of the training episode, or for eval.max_episode_steps more."""

    def __init__(self, plan: Plan, channel: Channel, identity: Identity, source: Source) -> None:
        super().__init__(plan, channel, identity, source)
        self.evaluator = Evaluator(plan, channel, replace(identity, role="evaluator", index=0), self.envs)
        self.lent = False
        self.waited_steps = 0

    def step(self, timeout: float) -> bool:
        evaluator = self.evaluator
        if self.lent:
            evaluator.turn(timeout)
            if evaluator.under_way is None:
                self.lent, self.waited_steps = False, 0
                self._begin_episodes()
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
            self.evaluator.report()

    def _move(self, actions: np.ndarray) -> Step:
        step = super()._move(actions)
        if self.evaluator.under_way:
            self.waited_steps += 1
            self.lent = bool(step.completed[0]) or self.waited_steps >= self.settings.eval.max_episode_steps
        return step.abandoning_all() if self.lent else step
