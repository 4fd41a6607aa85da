"""The recurrent core, and what an episode carries from step to step for it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rainbowx_agent.scan import scan
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec

LONGEST = 1000  # steps. At first the units forget over spans from under one step to this.


class Past(NamedTuple):
    """For steps × batch frames, with time as the outer axis."""

    before: Tensor  # [steps × batch, 2 + branches]: whether the episode had begun, the last reward and action
    state: Tensor  # [batch, units], before the first of them
    steps: int = 1


class Pasts:
    """One row for each environment: a Past's `before`, and then its state. An episode starts from zeros."""

    def __init__(self, settings: Settings, spec: Spec) -> None:
        self.lead, self.units = (
            (2 + spec.branches.count, settings.agent.memory_units) if settings.agent.memory else (0, 0)
        )
        self.width = self.lead + self.units

    def new(self, count: int) -> np.ndarray:
        return np.zeros((count, self.width), np.float32)

    def after(self, states: np.ndarray, actions: np.ndarray, rewards: np.ndarray | float) -> np.ndarray:
        """A reward is NaN if the agent is not told it."""
        rows = self.new(len(states))
        rows[:, 0], rows[:, 1], rows[:, 2 : self.lead], rows[:, self.lead :] = 1, rewards, actions, states
        return rows

    def tell(self, rows: np.ndarray, rewards: np.ndarray) -> None:
        rows[:, 1] = rewards

    def split(self, rows: Tensor) -> Past:
        return Past(rows[:, : self.lead], rows[:, self.lead :])

    def describe(self, rows: np.ndarray, records: np.ndarray) -> None:
        """Fill in the records of the frames that these pasts led up to."""
        records["begun"], records["last_reward"] = rows[..., 0], rows[..., 1]
        records["last_action"] = rows[..., 2 : self.lead]


class Memory(nn.Module):
    """Each unit moves part of the way to a candidate, as in minGRU (Feng et al. 2024, "Were RNNs All We Needed?").

    Neither the share nor the candidate depends on the state, so a sequence takes one matrix product and one scan.
    An episode's first step replaces the whole state.
    """

    starts: Tensor  # of the branches
    spans: Tensor  # added to the gates
    reward_gain: Tensor  # 0 until rewards are seen to differ, so that a constant one need not be told

    def __init__(self, settings: Settings, spec: Spec, features: int) -> None:
        super().__init__()
        self.units = settings.agent.memory_units
        self.actions = spec.actions
        self.clips_rewards = settings.env.clip_rewards
        self.loudness = math.sqrt(features) / 2  # or the many features would drown one reward and one action
        self.action_loudness = self.loudness / math.sqrt(spec.branches.count)
        self.cell = nn.Linear(features + 1 + spec.actions, 2 * self.units)
        self.register_buffer("starts", torch.from_numpy(spec.branches.starts), persistent=False)
        self.register_buffer("reward_gain", torch.zeros(()))
        # A constant, which weight decay cannot shorten.
        self.register_buffer("spans", torch.linspace(-2, math.log(LONGEST), self.units), persistent=False)

    def forward(self, features: Tensor, past: Past) -> Tensor:
        """The [steps × batch, units] states after each frame, in float32."""
        begun, reward, action = past.before[:, :1], past.before[:, 1:2], past.before[:, 2:]
        reward = reward.nan_to_num(0).clamp(-1, 1) if self.clips_rewards else reward.nan_to_num(0)
        reward = (reward * self.reward_gain).asinh() * begun * self.loudness
        marks = (begun * self.action_loudness).expand_as(action)
        chosen = begun.new_zeros(begun.shape[0], self.actions).scatter_(1, action.long() + self.starts, marks)
        return self.recur(torch.cat([features, reward, chosen], 1), begun, past)

    def recur(self, inputs: Tensor, begun: Tensor, past: Past) -> Tensor:
        gates, candidates = self.cell(inputs).float().chunk(2, 1)
        keep = (gates + self.spans).sigmoid() * begun
        added = torch.addcmul(candidates, keep, candidates, value=-1)
        in_time = (past.steps, -1, self.units)
        return scan(keep.view(in_time), added.view(in_time), past.state).view(-1, self.units)
