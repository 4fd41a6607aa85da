"""A trained agent, to use without the rest of the system."""

import os
from typing import Any

import numpy as np
import torch

from rainbowx.saved import Which, read_saved
from rainbowx_agent.acting import ActingPolicy
from rainbowx_agent.process_state import OwnGenerators
from rainbowx_core.errors import RainbowxError
from rainbowx_core.settings import Settings
from rainbowx_core.spec import MASK, FrameBuffer


class Policy:
    """Greedy, with the noise off. It keeps no state between calls.

    With `env.frame_stack` above 1, each array of an observation has the stack as its first axis, oldest first,
    as Gymnasium's FrameStackObservation gives it. In a batch, the environments come before that.
    """

    def __init__(self, acting: ActingPolicy, settings: Settings, origin: dict[str, Any]) -> None:
        self.acting = acting
        self.settings = settings
        self.origin = origin  # which weights these are, and from when in the run

    def reset(self) -> None:
        """An episode begins. This agent carries nothing from step to step, so it has nothing to forget."""

    def q_values(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """One value per action, in order. An action that `action_mask` forbids gets -inf."""
        spec = self.acting.spec
        leaves = self._read(observation, ())
        if action_mask is None and spec.mask_source == "observation":
            action_mask = observation[MASK]
        return self._evaluate(leaves, None if action_mask is None else spec.read_mask(action_mask))[0]

    def act(self, observation: Any, action_mask: Any = None) -> int:
        """An element of the environment's action space. A mask that is part of the observation need not be given."""
        self._require_mask(action_mask, "act(observation")
        return int(self.q_values(observation, action_mask).argmax()) + self.acting.spec.action_start

    def q_values_batch(self, observations: Any, action_masks: Any = None) -> np.ndarray:
        """[environments, actions], for what a Gymnasium vector environment gives."""
        spec = self.acting.spec
        first = spec.leaves[0]
        shape, wanted = first.find(observations).shape, (*self._stack, *first.shape)
        if shape[1:] != wanted or not shape:
            sizes = ", ".join(map(str, ("environments", *wanted)))
            raise RainbowxError(f"{first.name} has shape {shape}, but a batch has ({sizes}).")
        if not shape[0]:
            return np.zeros((0, spec.actions), np.float32)
        leaves = self._read(observations, shape[:1])
        if action_masks is None and spec.mask_source == "observation":
            action_masks = np.reshape(observations[MASK], (shape[0], -1))[:, -spec.actions :]
        return self._evaluate(leaves, None if action_masks is None else self._read_masks(action_masks, shape[0]))

    def act_batch(self, observations: Any, action_masks: Any = None) -> np.ndarray:
        """What a Gymnasium vector environment takes."""
        self._require_mask(action_masks, "act_batch(observations")
        return self.q_values_batch(observations, action_masks).argmax(1) + self.acting.spec.action_start

    @property
    def _stack(self) -> tuple[int, ...]:
        return (self.acting.frame_stack,) if self.acting.frame_stack > 1 else ()

    def _read(self, observations: Any, batch: tuple[int, ...]) -> list[torch.Tensor]:
        """To [batch, stack, *shape] leaves."""
        stack = self.acting.frame_stack
        buffer = FrameBuffer(self.acting.spec, (batch[0] if batch else 1) * stack)
        buffer.write_all(observations, (*batch, *self._stack))
        buffer.check()
        return [torch.from_numpy(column).unflatten(0, (-1, stack)) for _, column in buffer.columns]

    def _read_masks(self, masks: Any, count: int) -> np.ndarray:
        """An empty one allows all: a vector environment shows an episode's last, and ignores the action for it."""
        legal, wanted = np.asarray(masks) != 0, (count, self.acting.spec.actions)
        if legal.shape != wanted:
            raise RainbowxError(f"The masks have shape {legal.shape}, but {wanted} is expected.")
        return legal | ~legal.any(1, keepdims=True)

    def _require_mask(self, mask: Any, call: str) -> None:
        spec = self.acting.spec
        if mask is None and spec.masked and spec.mask_source != "observation":
            raise RainbowxError(f"This agent was trained with masks: call {call}, {spec.mask_name}).")

    @torch.inference_mode()
    def _evaluate(self, leaves: list[torch.Tensor], legal: np.ndarray | None) -> np.ndarray:
        return self.acting.evaluate(leaves, None if legal is None else torch.from_numpy(legal))[1].numpy()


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
