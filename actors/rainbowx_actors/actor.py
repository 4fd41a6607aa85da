"""The actor role: plays a vector of environments and sends blocks to the replay service."""

import math
import time

import numpy as np
import torch

from rainbowx_actors.blocks import BlockBuilder
from rainbowx_actors.calls import Calls
from rainbowx_actors.envs.source import Source
from rainbowx_actors.envs.step import Step
from rainbowx_actors.envs.vector import make_vector
from rainbowx_actors.novelty import Novelty
from rainbowx_agent.acting import ActingPolicy, Choice
from rainbowx_agent.devices import find_device
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Block, Identity, Plan, Roster, Stamp
from rainbowx_core.role import Role
from rainbowx_core.settings import ramp
from rainbowx_core.transport import Channel

UNTOLD_SHARE = 0.25  # of episodes, in which an agent with memory learns to do without being told its rewards
ROSTER_SECONDS = 2  # between looks for actors that have joined or left


class Actor(Role):
    def __init__(self, plan: Plan, channel: Channel, identity: Identity, source: Source) -> None:
        super().__init__(plan, channel, identity)
        self.source = source
        device = find_device(self.settings.actor.device).name
        self.policy = ActingPolicy(self.settings, self.spec, device, self.settings.actor.precision)
        self.generator = torch.Generator(device).manual_seed(int(self.rng.integers(2**63)))
        self.novelty = Novelty(self.spec) if self.settings.agent.novelty and self.settings.agent.bursts else None
        self.stamp: Stamp | None = None
        self.unsent: Block | None = None
        self.steps_on_draw = 0
        roster = channel.latest(Roster) or Roster(self.settings.actor.count, [])
        seat = roster.seat(identity.index)
        # One that has just joined takes the next seat, until the roster names it.
        self.seat, self.actors = (roster.size, roster.size + 1) if seat is None else (seat, roster.size)
        self._roster_seen_at = time.monotonic()
        self.calls = Calls(channel, plan.takes_calls)
        self._open_environments()

    def step(self, timeout: float) -> bool:
        if self.stamp is None:
            self._pull(timeout / 2)
            return False
        if self.unsent is None:
            self._act()
            if self.builder.full:
                self.unsent = self.builder.cut(self.policy.network, self.stamp.updates)
            return True
        if not self.channel.send(self.unsent, timeout, self.actors):
            return False
        self.unsent = None
        self.calls.make_new(self.envs)
        if self.builder.blocks % self.settings.actor.pull_every_blocks == 0:
            self._pull()
        return True

    def upkeep(self) -> None:
        self.calls.make_new(self.envs)
        if time.monotonic() - self._roster_seen_at < ROSTER_SECONDS:
            return
        roster, self._roster_seen_at = self.channel.latest(Roster), time.monotonic()
        if roster is None or (seat := roster.seat(self.identity.index)) is None:
            return
        self.seat, self.actors = seat, roster.size
        if self._share_of_environments() != self.envs.count:
            self.envs.close()
            self._open_environments()
        if self.stamp:
            self.epsilon = self._epsilon(self.stamp)

    def close(self) -> None:
        self.finished = True
        self.envs.close()

    def _share_of_environments(self) -> int:
        most, shared = self.settings.actor.envs, self.plan.shared_envs
        return min(most, math.ceil(shared / self.actors)) if shared else most

    def _open_environments(self) -> None:
        self._make_environments()
        self._begin_blocks()

    def _make_environments(self) -> None:
        count = self._share_of_environments()
        self.envs = make_vector(self.source, count, self.rng, self.spec)
        try:
            if self.envs.count != count:
                raise RainbowxError(f"The vector environment has {self.envs.count} copies, and had {count} at first.")
            self._begin_episodes()
            if self.calls.make_all(self.envs):  # after a reset, which a method may rely on
                self._begin_episodes()
        except BaseException:
            self.envs.close()
            raise
        self.gauges["envs"] = count

    def _begin_episodes(self) -> None:
        self.policy.begin(self.envs.reset(self.rng))
        self.scores = np.zeros(self.envs.count)  # of the episodes under way
        if self.settings.agent.memory:
            self.untold = self._draw_untold()

    def _draw_untold(self) -> np.ndarray:
        return self.rng.random(self.envs.count) < UNTOLD_SHARE

    def _begin_blocks(self) -> None:
        atoms = self.policy.network.head.atoms
        self.builder = BlockBuilder(self.settings, self.envs.count, self.spec, atoms)

    def _move(self, actions: np.ndarray) -> Step:
        return self.envs.step(actions)

    def _choose(self) -> Choice:
        policy = self.policy
        if self.steps_on_draw % self.settings.actor.noise_every_steps == 0:
            policy.draw_noise(self.generator)
        self.steps_on_draw += 1
        novel = self.novelty.actions(policy.frames, self.rng) if self.novelty else None
        choice = policy.act(self.epsilon, self.rng, instead=novel)
        chance = self.settings.agent.bursts
        return policy.add_bursts(choice, chance, self.rng, instead=novel) if chance else choice

    def _act(self) -> None:
        policy, choice = self.policy, self._choose()
        step = self._move(choice.actions)
        if self.novelty:
            self.novelty.record(policy.frames, choice.actions, step.frames)
        if self.settings.agent.memory:
            policy.remember(choice, np.where(self.untold, np.nan, step.rewards))
            self.untold = np.where(step.ended, self._draw_untold(), self.untold)
        # No one acts on an episode's last observation, but it is bootstrapped from.
        final = policy.choice_after(step.final_frames, step.truncated) if step.truncated.any() else None
        self.builder.add(policy.frames, choice, step, final)

        self.counters["steps"] += len(choice.actions) - int(np.count_nonzero(step.idle))
        ended = step.ended
        policy.observe(step.frames, ended)
        self.scores += step.rewards
        for row in np.flatnonzero(step.completed).tolist():
            self.returns.append(float(self.scores[row]))
            if numbers := step.info(row):
                self.infos.append(numbers)
        self.scores[ended] = 0

    def _pull(self, pause: float = 0) -> None:
        weights = self.channel.pull_weights(lambda stamp: stamp != self.stamp, pause)
        if weights is None:
            return
        self.policy.load(weights.tensors)
        self.stamp = weights.stamp
        self.steps_on_draw = 0
        self.epsilon = self._epsilon(weights.stamp)
        self.gauges["weights_updates"] = weights.stamp.updates

    def _epsilon(self, stamp: Stamp) -> float | np.ndarray:
        agent, envs = self.settings.agent, self.envs.count
        # Until the first reward all values are equal, and their errors would make a policy that stays put.
        untrained = stamp.updates == 0 and not self.settings.run.start_from
        if untrained or (agent.bursts and not stamp.rewarded):
            return 1.0
        if agent.exploration == "decay":
            return ramp(1.0, agent.epsilon_final, stamp.env_steps, agent.epsilon_steps)
        if agent.exploration == "ladder":  # Horgan et al. 2018. Each environment is an explorer.
            rungs = np.arange(envs) * self.actors + self.seat
            return 0.4 ** (1 + 7 * rungs / max(1, envs * self.actors - 1))
        return 0.0
