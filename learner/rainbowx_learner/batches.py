"""How sampled transitions, or sequences of them, are laid out as the tensors of an update."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec, stack_rows


class Columns(NamedTuple):
    """Each is [rows], or [rows, ...]. In sequences, time is the outer axis of the rows."""

    action: Tensor  # [rows, branches]
    reward: Tensor
    discount: Tensor
    weight: Tensor  # 0 where a row is not trained on
    ahead: Tensor  # [1, rows], the row to bootstrap from. It and `before` are empty without memory.
    before: Tensor  # as in a Past


class Layout:
    def __init__(self, settings: Settings, spec: Spec) -> None:
        self.settings = settings
        self.memory = settings.agent.memory
        self.branches = spec.branches.count
        self.rows = settings.batch_items * (settings.sequence_frames if self.memory else 1)
        # All states and then all bootstrap states. In a sequence, a state is both.
        self.stacks = (1 if self.memory else 2, self.rows, settings.env.frame_stack)
        self.columns = (self.branches + 3 + (self.branches + 3 if self.memory else 0), self.rows)

    def split(self, columns: Tensor) -> Columns:
        action, (reward, discount, weight), rest = columns.tensor_split([self.branches, self.branches + 3])
        return Columns(action.T, reward, discount, weight, rest[:1], rest[1:].T)

    def arrange(
        self, sampled: np.ndarray, weights: np.ndarray, env_steps: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From [batches, batch_items]. For each batch: the rows' records, the frames' addresses, the columns."""
        agent, batches = self.settings.agent, len(sampled)
        records = sampled["steps"].swapaxes(1, 2).reshape(batches, -1) if self.memory else sampled
        if (gamma := agent.gamma_at(env_steps)) != agent.gamma:  # a window's own few rewards keep their weights
            records = records.copy()
            records["discount"] **= math.log(gamma) / math.log(agent.gamma)
        frame, history, offset = records["frame"], records["history"], records["offset"]
        if self.memory:
            size, frames = sampled.shape[1], self.settings.sequence_frames
            # So that the mean over all rows is one over those that are meant to be trained on.
            weights = np.tile(weights * (frames / self.settings.replay.sequence_steps), frames) * records["trained"]
            ahead = np.arange(self.rows) + records["trained"] * offset.astype(np.int64) * size
            more = [ahead, records["begun"], records["last_reward"], *np.moveaxis(records["last_action"], 2, 0)]
        else:
            frame, history, more = np.stack([frame, frame + offset], 1), np.stack([history, history + offset], 1), []
        columns = [*np.moveaxis(records["action"], 2, 0), records["reward"], records["discount"], weights, *more]
        addresses = stack_rows(frame, history, self.settings.env.frame_stack).reshape(batches, -1)
        return records, addresses, np.stack(columns, 1, dtype=np.float32)
