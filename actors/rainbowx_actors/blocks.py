"""Turns an actor's steps into self-contained blocks of n-step transitions."""

import uuid

import numpy as np
import torch
import zstandard
from msgspec.structs import replace

from rainbowx_actors.chunks import make_chunks
from rainbowx_actors.envs.step import Step
from rainbowx_agent.acting import Choice
from rainbowx_agent.heads.objective import LossBatch, as_given, make_objective, require_sound_priorities
from rainbowx_agent.losses import sequence_priorities
from rainbowx_agent.memory import Pasts
from rainbowx_agent.network import Network
from rainbowx_agent.process_state import plain_torch
from rainbowx_core.messages import Block
from rainbowx_core.records import Records
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec


class BlockBuilder:
    """Arrays are [env, step]. A block is cut when `n_step` steps follow its last, and those carry over to the next.

    The outputs that the actor computed to act are kept, so initial priorities need no second forward pass.
    """

    def __init__(self, settings: Settings, envs: int, spec: Spec, atoms: int) -> None:
        self.settings = settings
        self.branches = spec.branches
        self.records, self.pasts = Records(settings, spec), Pasts(settings, spec)
        self.objective = make_objective(settings.agent)
        self.steps, self.n_step = settings.actor.block_steps, settings.agent.n_step
        self.lead = settings.env.frame_stack - 1  # frames of history before a block's first step
        span, outputs = self.steps + self.n_step, (spec.branches.count, atoms)
        self.frames = np.zeros((envs, self.lead + span, spec.frame_bytes), np.uint8)
        self.columns = np.zeros(
            (envs, span),
            [
                ("action", "i4", (spec.branches.count,)),
                ("reward", "f8"),
                ("history", "i2"),
                ("random", "?"),  # the action was not the policy's
                ("completed", "?"),  # an episode
                ("idle", "?"),  # a step that only reset the environment
                ("terminal", "?"),  # the return ends, if not the episode
                ("truncated", "?"),
                ("taken", "f4", outputs),  # the outputs for the action taken
                ("best", "f4", outputs),  # for the greedy action
                ("final_best", "f4", outputs),  # where truncated, for the greedy action in the last observation
                ("outputs", "f4", (spec.actions if settings.agent.loss else 0, atoms)),  # only a user's loss reads all
                ("past", "f4", (self.pasts.width,)),
                ("final_past", "f4", (self.pasts.width,)),
            ],
        )
        self.final_frames: dict[tuple[int, int], np.ndarray] = {}  # by env and step, where truncated
        self.length = 0
        self.blocks = 0  # cut so far
        self.id = uuid.uuid4().hex
        self._history = np.zeros(envs, np.int16)
        self._compressor = zstandard.ZstdCompressor(level=1)

    @property
    def full(self) -> bool:
        return self.length == self.steps + self.n_step

    def add(self, frames: np.ndarray, choice: Choice, step: Step, final: Choice | None) -> None:
        """Record that `choice`, made on `frames`, led to `step`. `final` has a row for each truncation."""
        env = self.settings.env
        if not self.length:  # no stack reaches back before the first frame, but the statistics see every frame
            self.frames[:, : self.lead] = frames[:, None]
        self.frames[:, self.lead + self.length] = frames
        now = self.columns[:, self.length]
        now["action"], now["history"] = choice.actions, self._history
        now["taken"] = now["best"] = self.branches.take(choice.outputs, choice.greedy)
        if self.settings.agent.memory:
            now["past"] = choice.pasts
        now["random"] = explored = (choice.actions != choice.greedy).any(1)
        if explored.any():
            now["taken"] = self.branches.take(choice.outputs, choice.actions)
        if self.settings.agent.loss:
            now["outputs"] = choice.outputs
        now["reward"] = step.rewards.clip(-1, 1) if env.clip_rewards else step.rewards
        now["terminal"] = step.terminated | step.life_lost if env.terminal_on_life_loss else step.terminated
        now["truncated"], now["completed"], now["idle"] = step.truncated, step.completed, step.idle
        if final is not None:
            now["final_best"][step.truncated] = self.branches.take(final.outputs, final.greedy)
            now["final_past"][step.truncated] = final.pasts
            for row in np.flatnonzero(step.truncated).tolist():
                self.final_frames[row, self.length] = step.final_frames[row].copy()
        self._history = np.where(step.ended, 0, np.minimum(self._history + 1, self.lead))
        self.length += 1

    @plain_torch()
    def cut(self, network: Network, updates: int = 0) -> Block | None:
        """Call when `full`. None if every step was idle."""
        real = ~self.columns["idle"][:, : self.steps]
        if not real.any():
            self._carry_over()
            return None
        positions = self._positions()
        every, bootstrap = self._transitions(positions)
        transitions, chunks = every[real], b""
        if self.settings.agent.prioritized:
            priorities = self._priorities(network, real, transitions, bootstrap[real])
        else:
            priorities = np.ones(transitions.size, np.float32)
        if self.settings.agent.memory:
            transitions, chunks = make_chunks(self.columns, positions, every, self.records, self.pasts)

        frames = self.frames.reshape(-1, self.frames.shape[2])
        if self.final_frames:  # each goes right after its episode's other frames
            places = [row * self.frames.shape[1] + self.lead + step + 1 for row, step in self.final_frames]
            frames = np.insert(frames, places, list(self.final_frames.values()), axis=0)
        compressed = self._compressor.compress(frames.data)
        episodes = int(self.columns["completed"][:, : self.steps].sum())
        self._carry_over()
        self.blocks += 1
        block = Block(compressed, len(frames), transitions.tobytes(), priorities.tobytes(), chunks=chunks)
        block = replace(block, episodes=episodes, sender=self.id, number=self.blocks, updates=updates)
        return replace(block, checksum=block.expected_checksum())

    def _priorities(
        self, network: Network, real: np.ndarray, transitions: np.ndarray, bootstrap: np.ndarray
    ) -> np.ndarray:
        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array.copy()).to(network.device)

        taken, outputs = (tensor(self.columns[name][:, : self.steps][real]) for name in ("taken", "outputs"))
        reward, discount, action = (tensor(transitions[name]) for name in ("reward", "discount", "action"))
        masks = network.spec.legal(self.frames[:, self.lead : self.lead + self.steps])
        legal = None if masks is None else tensor(masks[real])
        head, action = network.head, as_given(action.long(), network.spec)
        batch = LossBatch(
            head, head.join(taken), head.join(tensor(bootstrap)), reward, discount, action, outputs, legal
        )
        priorities = self.objective(batch).priorities.cpu()
        require_sound_priorities(priorities, self.settings.agent)
        if network.head.adapts and not network.head.fitted.any():
            priorities = priorities.clamp(max=1)  # large rewards must not crowd the others out of the first fit
        if self.settings.agent.memory:  # each takes its chunk's
            by_step, trained = torch.zeros(real.shape), torch.from_numpy(real)
            by_step[trained] = priorities
            return sequence_priorities(by_step.T, trained.T).numpy().repeat(real.sum(1))
        return priorities.numpy()

    def _positions(self) -> np.ndarray:
        """Of each step's frame, among those of the block."""
        truncated = self.columns["truncated"]
        final_frames_before = truncated.cumsum().reshape(truncated.shape) - truncated
        envs, steps = np.arange(len(truncated))[:, None], np.arange(truncated.shape[1])
        return envs * self.frames.shape[1] + self.lead + steps + final_frames_before

    def _transitions(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The block's transitions, and the outputs that each bootstraps from."""
        columns, steps, gamma = self.columns, self.steps, self.settings.agent.gamma
        envs = np.arange(len(columns))[:, None]
        closes = columns["terminal"] | columns["truncated"]
        if self.settings.agent.cut_at_random:  # Watkins 1989. What follows says nothing of the policy's return.
            closes[:, :-1] |= columns["random"][:, 1:]
        reward, length = np.zeros((len(columns), steps)), np.zeros((len(columns), steps), np.int64)
        still_open = np.ones(reward.shape, bool)
        for k in range(self.n_step):
            reward += still_open * gamma**k * columns["reward"][:, k : k + steps]
            length += still_open
            still_open &= ~closes[:, k : k + steps]
        after = np.arange(steps) + length
        last = {name: columns[name][envs, after - 1] for name in ("terminal", "truncated", "final_best")}

        transitions = np.zeros(reward.shape, self.records.transition)
        transitions["frame"] = positions[:, :steps]
        transitions["action"], transitions["history"] = columns["action"][:, :steps], columns["history"][:, :steps]
        transitions["reward"] = reward
        transitions["discount"] = np.where(last["terminal"], 0, gamma**length)
        transitions["offset"] = np.where(last["terminal"], 0, length)  # with no discount, any sound state will do
        best = columns["best"][envs, after]
        return transitions, np.where(last["truncated"][..., None, None], last["final_best"], best)

    def _carry_over(self) -> None:
        self.frames[:, : self.lead + self.n_step] = self.frames[:, self.steps :]
        self.columns[:, : self.n_step] = self.columns[:, self.steps :]
        self.final_frames = {
            (row, step - self.steps): frame for (row, step), frame in self.final_frames.items() if step >= self.steps
        }
        self.length = self.n_step
