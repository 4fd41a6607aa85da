"""A trained agent, to use without the rest of the system."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rainbowx.saved import Which, read_saved
from rainbowx_agent.acting import ActingPolicy
from rainbowx_agent.memory import Past
from rainbowx_agent.process_state import OwnGenerators, plain_torch
from rainbowx_core.errors import RainbowxError
from rainbowx_core.frame_buffer import FrameBuffer, read_mask
from rainbowx_core.settings import Settings
from rainbowx_core.spec import MASK


class Policy:
    """Greedy, with the noise off. Only an agent with memory keeps a state, which `act` and `act_batch` move on.

    With `env.frame_stack` above 1, each array of an observation has the stack as its first axis, oldest first,
    as Gymnasium's FrameStackObservation gives it. In a batch, the environments come before that.
    """

    def __init__(self, acting: ActingPolicy, settings: Settings, origin: dict[str, Any]) -> None:
        self.acting = acting
        self.settings = settings
        self.origin = origin  # which weights these are, and from when in the run
        self._pasts: np.ndarray | None = None

    def reset(self, which: Any = None) -> None:
        """An episode begins: in every environment, or in those of a batch for `which` one truth value each holds."""
        if which is None or self._pasts is None:
            self._pasts = None
            return
        which = np.asarray(which)
        if which.shape != (len(self._pasts),) or which.dtype != bool:
            raise RainbowxError(f"reset takes one truth value for each of the {len(self._pasts)} environments.")
        self._pasts[which] = 0

    def q_values(self, observation: Any, action_mask: Any = None, *, reward: float | None = None) -> np.ndarray:
        """One value per action, or per value of each dimension, in order. What `action_mask` forbids gets -inf."""
        return self._for_one(observation, action_mask, reward)[0][0]

    def act(self, observation: Any, action_mask: Any = None, *, reward: float | None = None) -> Any:
        """An element of the environment's action space. A mask that is part of the observation need not be given.

        `reward` is the one that came with the observation, for an agent with memory.
        """
        self._require_mask(action_mask, "act(observation")
        actions = self._choose(*self._for_one(observation, action_mask, reward))
        return actions[0, ...] if self.acting.spec.dimensions else int(actions[0])

    def q_values_batch(self, observations: Any, action_masks: Any = None, *, rewards: Any = None) -> np.ndarray:
        """[environments, actions], for what a Gymnasium vector environment gives."""
        return self._for_batch(observations, action_masks, rewards)[0]

    def act_batch(self, observations: Any, action_masks: Any = None, *, rewards: Any = None) -> np.ndarray:
        """What a Gymnasium vector environment takes."""
        self._require_mask(action_masks, "act_batch(observations")
        return self._choose(*self._for_batch(observations, action_masks, rewards))

    def _choose(self, q_values: np.ndarray, states: np.ndarray) -> np.ndarray:
        spec = self.acting.spec
        actions = spec.branches.best(q_values)
        if self.settings.agent.memory and len(actions):
            self._pasts = self.acting.layout.after(states, actions, np.nan)
        return spec.in_space(actions)

    def _for_one(self, observation: Any, mask: Any, reward: float | None) -> tuple[np.ndarray, np.ndarray]:
        spec = self.acting.spec
        leaves = self._read(observation, ())
        if mask is None and spec.mask_source == "observation":
            mask = observation[MASK]
        return self._evaluate(leaves, None if mask is None else read_mask(spec, mask), reward)

    def _for_batch(self, observations: Any, masks: Any, rewards: Any) -> tuple[np.ndarray, np.ndarray]:
        spec = self.acting.spec
        first = spec.leaves[0]
        shape, wanted = first.find(observations).shape, (*self._stack, *first.shape)
        if shape[1:] != wanted or not shape:
            sizes = ", ".join(map(str, ("environments", *wanted)))
            raise RainbowxError(f"{first.name} has shape {shape}, but a batch has ({sizes}).")
        if not shape[0]:
            return np.zeros((0, spec.actions), np.float32), np.zeros(0)
        leaves = self._read(observations, shape[:1])
        if masks is None and spec.mask_source == "observation":
            masks = np.reshape(observations[MASK], (shape[0], -1))[:, -spec.actions :]
        return self._evaluate(leaves, None if masks is None else self._read_masks(masks, shape[0]), rewards)

    @property
    def _stack(self) -> tuple[int, ...]:
        return (self.acting.frame_stack,) if self.acting.frame_stack > 1 else ()

    def _read(self, observations: Any, batch: tuple[int, ...]) -> list[Tensor]:
        """To [batch, stack, *shape] leaves."""
        stack = self.acting.frame_stack
        buffer = FrameBuffer(self.acting.spec, (batch[0] if batch else 1) * stack)
        buffer.write_all(observations, (*batch, *self._stack))
        buffer.check()
        return [torch.from_numpy(column).unflatten(0, (-1, stack)) for _, column in buffer.columns]

    def _read_masks(self, masks: Any, count: int) -> np.ndarray:
        """An empty one allows all: a vector environment shows an episode's last, and ignores the action for it."""
        spec = self.acting.spec
        if spec.dimensions:
            masks = [read_mask(spec, mask, final=True) for mask in masks]
        legal, wanted = np.asarray(masks) != 0, (count, spec.actions)
        if legal.shape != wanted:
            raise RainbowxError(f"The masks have shape {legal.shape}, but {wanted} is expected.")
        return spec.branches.or_all(legal)

    def _require_mask(self, mask: Any, call: str) -> None:
        spec = self.acting.spec
        if mask is None and spec.masked and spec.mask_source != "observation":
            raise RainbowxError(f"This agent was trained with masks: call {call}, {spec.mask_name}).")

    def _past(self, count: int, rewards: Any) -> Past:
        pasts = self.acting.layout.new(count) if self._pasts is None else self._pasts.copy()
        if len(pasts) != count:
            raise RainbowxError(f"The agent remembers {len(pasts)} environments, not {count}. Call reset() first.")
        if rewards is not None:
            rewards = np.ravel(rewards)
            if rewards.dtype.kind not in "biuf" or len(rewards) != count or not np.isfinite(rewards).all():
                raise RainbowxError(f"There must be one finite reward for each environment, not {rewards}.")
            self.acting.layout.tell(pasts, rewards)
        return self.acting.layout.split(torch.from_numpy(pasts))

    @plain_torch()
    @torch.inference_mode()
    def _evaluate(self, leaves: list[Tensor], legal: np.ndarray | None, rewards: Any) -> tuple[np.ndarray, np.ndarray]:
        """The Q-values, and the states after these observations."""
        past = self._past(len(leaves[0]), rewards) if self.settings.agent.memory else None
        _, q_values, states = self.acting.evaluate(leaves, None if legal is None else torch.from_numpy(legal), past)
        return q_values.numpy(), states.numpy()


def load(folder: str | os.PathLike[str], weights: Which = "best") -> Policy:
    """From a run folder, or from one file of weights.

    `weights` are the best evaluated ones, or those of the latest checkpoint if asked or if none were evaluated,
    or those that were kept for a step.
    """
    saved = read_saved(folder, weights)
    with OwnGenerators():
        acting = ActingPolicy(saved.settings, saved.spec)
    try:
        acting.network.load_state_dict(saved.tensors)
    except RuntimeError as error:
        raise RainbowxError(f"The weights in {os.fspath(folder)} do not fit its config.toml. {error}") from error
    return Policy(acting, saved.settings, saved.origin)
