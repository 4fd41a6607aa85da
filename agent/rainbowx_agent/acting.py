"""From observations to actions. The actors, the evaluator, a loaded policy and the ONNX export all act through this."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rainbowx_agent.inputs import split_leaves
from rainbowx_agent.memory import Past, Pasts
from rainbowx_agent.network import Draw, Network
from rainbowx_agent.process_state import plain_torch
from rainbowx_agent.recording import Recorded
from rainbowx_core.settings import Precision, Settings
from rainbowx_core.spec import Spec

LONGEST_BURST = 32  # steps

Rows = np.ndarray | slice  # some of the environments


class Choice(NamedTuple):
    """For some environments. The outputs that chose the actions also give a transition's first priority."""

    actions: np.ndarray  # [envs, branches], counted from 0
    greedy: np.ndarray
    outputs: np.ndarray  # [envs, actions, atoms]
    pasts: np.ndarray  # that led up to it. Without memory, these and `states` have no columns.
    states: np.ndarray  # after it


class ActingPolicy:
    """Acts for a batch of environments, and holds what each carries through an episode: its frames and its past.

    Call `begin`, and then `act`, `remember` and `observe` in turn. The noise is off until it is drawn.
    """

    stacks: np.ndarray  # [envs, stack, frame_bytes]

    def __init__(self, settings: Settings, spec: Spec, device: str = "cpu", precision: Precision = "float32") -> None:
        self.spec = spec
        self.device = device
        self.frame_stack = settings.env.frame_stack
        self.network = Network(settings, spec).requires_grad_(False).to(device)
        self.layout = Pasts(settings, spec)
        self.bf16 = self.network.suits_bf16(precision)
        self._noisy: Draw | None = None
        self._recordable = self.network.can_be_recorded(self.bf16)
        self._draws: dict[torch.Generator, Recorded[Draw]] = {}
        self._passes: dict[int, Recorded[list[Tensor]]] = {}  # by the identity of the draw
        self._inputs = (np.empty(0), np.empty(0))  # that those read

    @property
    def frames(self) -> np.ndarray:
        """Each environment's newest."""
        return self.stacks[:, -1]

    def load(self, weights: bytes) -> None:
        self.network.unpack(weights)
        self._noisy = None  # it holds the old weights

    @plain_torch()
    def draw_noise(self, generator: torch.Generator) -> None:
        if generator not in self._draws:
            self._draws[generator] = Recorded(partial(self.network.draw, generator, self.bf16), self._recordable)
        self._noisy = self._draws[generator]()
        self._recordable = self._draws[generator].replays  # a pass can be replayed only while its weights stay put

    def begin(self, frames: np.ndarray) -> None:
        """Every environment starts an episode, whose first frame fills its stack."""
        self.stacks = frames[:, None].repeat(self.frame_stack, 1)
        self.pasts = self.layout.new(len(frames))
        self._burst_actions = np.zeros((len(frames), self.spec.branches.count), np.int64)
        self._burst_steps = np.zeros(len(frames), np.int64)  # that are left
        if self._inputs[0].shape != self.stacks.shape:
            self._inputs, self._passes = (self.stacks.copy(), self.pasts.copy()), {}

    def remember(self, choice: Choice, rewards: np.ndarray, rows: Rows = slice(None)) -> None:
        """The choice for those rows was carried out."""
        if self.network.memory:
            self.pasts[rows] = self.layout.after(choice.states, choice.actions, rewards)

    def observe(self, frames: np.ndarray, ended: np.ndarray) -> None:
        """Where an episode has `ended`, the frame is the first of the next."""
        self.stacks = shift_stack(self.stacks, frames)
        self._burst_steps[ended] = 0
        if self.network.memory:
            self.pasts[ended] = 0
        if self.frame_stack > 1:
            self.stacks[ended] = frames[ended, None]

    def act(
        self,
        epsilon: float | np.ndarray,
        rng: np.random.Generator,
        rows: Rows = slice(None),
        instead: np.ndarray | None = None,
    ) -> Choice:
        """The best legal actions. With chance `epsilon`, a branch takes that of `instead`, or a random legal one."""
        stacks = self.stacks[rows]
        choice = self._choose(stacks, self.pasts[rows])
        if not np.any(epsilon):
            return choice
        explores = rng.random(choice.greedy.shape) < np.reshape(epsilon, (-1, 1))
        others = self.spec.random_actions(stacks[:, -1], rng) if instead is None else instead
        return choice._replace(actions=np.where(explores, others, choice.greedy))

    def add_bursts(
        self, choice: Choice, chance: float, rng: np.random.Generator, instead: np.ndarray | None = None
    ) -> Choice:
        """Now and then an environment repeats one random action, and so gets further than single ones take it.

        After Dabney et al. 2021, "Temporally-Extended ε-Greedy Exploration". With `instead`, it takes those.
        """
        actions, steps = self._burst_actions, self._burst_steps
        starts = (rng.random(len(steps)) < chance) & (steps == 0)
        if starts.any():
            actions[starts] = self.spec.random_actions(self.frames[starts], rng)
            steps[starts] = np.minimum(rng.zipf(2, starts.sum()), LONGEST_BURST)
        if instead is not None:
            actions[:] = instead
        if self.spec.masked:
            steps[~self.spec.branches.take(self.spec.legal(self.frames), actions).all(1)] = 0
        bursting = steps > 0
        steps[bursting] -= 1
        return choice._replace(actions=np.where(bursting[:, None], actions, choice.actions))

    def choice_after(self, frames: np.ndarray, rows: Rows) -> Choice:
        """The greedy one, if those episodes went on to `frames`. Nothing is remembered of them."""
        return self._choose(shift_stack(self.stacks[rows], frames[rows]), self.pasts[rows])

    def evaluate(
        self, leaves: Sequence[Tensor], legal: Tensor | None, past: Past | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Outputs, Q-values and states for [batch, stack, *shape] observations. It has no effects, so it exports."""
        network = self.network
        features = network.features(network.prepare(leaves, self.bf16), self.bf16, past)
        outputs = network.outputs(features, self._noisy, self.bf16)
        return outputs, network.q_values(outputs, legal), features[:, features.shape[1] - self.layout.units :].float()

    @plain_torch()
    @torch.inference_mode()
    def _choose(self, stacks: np.ndarray, pasts: np.ndarray) -> Choice:
        if not self._recordable:
            outputs, greedy, states = (tensor.cpu().numpy() for tensor in self._pass(stacks, pasts))
            return Choice(greedy, greedy, outputs, pasts.copy(), states)
        if id(self._noisy) not in self._passes:
            self._passes[id(self._noisy)] = Recorded(partial(self._pass, *self._inputs), suitable=True)
        count = len(stacks)
        self._inputs[0][:count], self._inputs[1][:count] = stacks, pasts
        outputs, greedy, states = (tensor.numpy()[:count].copy() for tensor in self._passes[id(self._noisy)]())
        return Choice(greedy, greedy, outputs, pasts.copy(), states)

    def _pass(self, stacks: np.ndarray, pasts: np.ndarray) -> list[Tensor]:
        tensor = torch.from_numpy(stacks).to(self.device)
        past = self.layout.split(torch.from_numpy(pasts).to(self.device)) if self.network.memory else None
        outputs, q_values, states = self.evaluate(split_leaves(self.spec, tensor), self.spec.legal(tensor[:, -1]), past)
        return [outputs, self.spec.branches.best(q_values, torch), states]


def shift_stack(stacks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """New stacks, without their oldest frames and ending in `frames`."""
    return np.concatenate([stacks[:, 1:], frames[:, None]], 1)
