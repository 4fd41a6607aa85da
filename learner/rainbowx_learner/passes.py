"""What the online and the target network make of a batch: all that a loss needs."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rainbowx_agent.heads.objective import LossBatch, as_given
from rainbowx_agent.losses import munchausen
from rainbowx_agent.memory import Past
from rainbowx_agent.network import Draw, Network
from rainbowx_learner.batches import Columns


class _Outputs(NamedTuple):
    """Outputs are [rows, actions, atoms]."""

    online: Tensor  # with gradients
    levels: Tensor | None  # that those were drawn at
    present: Tensor | None  # the target network's, which Munchausen needs
    values: Tensor  # the target network's at the bootstrap state
    choices: Tensor  # those that pick the action there
    legal: Tensor | None  # there


@dataclass(frozen=True)
class Passes:
    online: Network
    target: Network
    bf16: bool

    def loss_batch(self, stacks: Tensor, columns: Columns, states: Tensor) -> LossBatch:
        """The arguments are an Update's."""
        online, spec = self.online, self.online.spec
        noisy = online.draw(bf16=self.bf16)  # one draw serves both of the online network's passes
        inputs = online.prepare_frames(stacks[0], self.bf16)
        action, legal = columns.action.long(), spec.legal(stacks[0, :, -1])
        if online.memory:
            past = Past(columns.before, states, len(action) // len(states))
            outputs = self._along_sequences(noisy, inputs, past, columns.ahead[0].long(), legal)
        else:
            outputs = self._over_pairs(noisy, inputs, stacks[1])
        reward, bootstrap = self._bootstrap(outputs, columns, action, legal)
        taken, action = online.select(outputs.online, action), as_given(action, spec)
        return LossBatch(
            online.head, taken, bootstrap, reward, columns.discount, action, outputs.online, legal, outputs.levels
        )

    def _over_pairs(self, noisy: Draw, inputs: list[Tensor], next_stacks: Tensor) -> _Outputs:
        online, target, bf16, rows = self.online, self.target, self.bf16, len(next_stacks)
        with torch.no_grad():
            target_noisy, next_inputs = target.draw(bf16=bf16), online.prepare_frames(next_stacks, bf16)
            values = target(next_inputs, target_noisy, bf16, target.head.draw_levels(rows))
            choices = online(next_inputs, noisy, bf16) if online.agent.double else values
            present = target(inputs, target_noisy, bf16) if online.agent.munchausen else None
        levels, legal = online.head.draw_levels(rows), online.spec.legal(next_stacks[:, -1])
        return _Outputs(online(inputs, noisy, bf16, levels), levels, present, values, choices, legal)

    def _along_sequences(
        self, noisy: Draw, inputs: list[Tensor], past: Past, ahead: Tensor, legal: Tensor | None
    ) -> _Outputs:
        """One pass of each network serves a frame both as a state and as one to bootstrap from."""
        online, target, bf16, rows = self.online, self.target, self.bf16, len(ahead)
        with torch.no_grad():
            features = target.features(inputs, bf16, past)
            present = target.outputs(features, target.draw(bf16=bf16), bf16, target.head.draw_levels(rows))
        levels = online.head.draw_levels(rows)
        outputs = online.outputs(online.features(inputs, bf16, past), noisy, bf16, levels)
        values = present.index_select(0, ahead)
        choices = outputs.detach().index_select(0, ahead) if online.agent.double else values
        legal = None if legal is None else legal.index_select(0, ahead)
        return _Outputs(outputs, levels, present, values, choices, legal)

    @torch.no_grad()
    def _bootstrap(
        self, outputs: _Outputs, columns: Columns, action: Tensor, legal: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The reward, and the target network's outputs under the policy at the bootstrap state."""
        online, branches = self.online, self.online.spec.branches
        after = online.q_values(outputs.choices, outputs.legal)
        if not online.agent.munchausen:
            return columns.reward, online.select(outputs.values, branches.best(after, torch))
        assert outputs.present is not None
        now, unit = self.target.q_values(outputs.present, legal), online.head.reward_unit
        bonus, policy = munchausen(now, online.places(action), after, columns.discount, unit, branches)
        return columns.reward + bonus, online.mix(outputs.values, policy)
