"""The rows of plain data that describe steps: in a block, in the replay, and in a batch."""

import numpy as np

from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec


def transition_type(branches: int = 1, memory: bool = False) -> np.dtype:
    """With `memory` every frame has a record, since the state passes through those that are not trained on too."""
    action = ("<i4" if branches == 1 else "<i2", (branches,))  # counted from 0
    fields: list[tuple] = [
        ("frame", "<i8"),  # the state's newest frame: a position in the block, and later an address in the replay
        ("reward", "<f4"),  # discounted sum over the window
        ("discount", "<f4"),  # gamma^k for a k-step window, and 0 past a terminal state
        ("action", *action),
        ("history", "<i2"),  # how many frames before `frame` belong to its stack
        ("offset", "<i2"),  # the bootstrap state's newest frame is `frame + offset`
    ]
    if memory:
        fields += [
            ("trained", "?"),
            ("begun", "?"),  # it is not the first of its episode, so the two below are known
            ("last_reward", "<f4"),  # NaN where the agent was not told
            ("last_action", *action),
        ]
    return np.dtype(fields)


class Records:
    """The types for one run."""

    def __init__(self, settings: Settings, spec: Spec) -> None:
        agent = settings.agent
        self.transition = transition_type(spec.branches.count, agent.memory)
        state = ("state", "<f4", (agent.memory_units,))  # before the first step
        # One environment's part of a block: its own records, and then those that it only bootstraps from.
        self.chunk = np.dtype([("own", "<i4"), ("ahead", "<i4"), state])
        sequence = np.dtype([state, ("steps", self.transition, (settings.sequence_frames,))])
        self.sampled = sequence if agent.memory else self.transition
        self.bytes_per_step: float = self.transition.itemsize  # in the replay, without frames
        if agent.memory:
            steps, objects = settings.actor.block_steps, 300  # Python's own, for each chunk
            chunk = (steps + agent.n_step) * self.transition.itemsize + self.chunk.itemsize + objects
            self.bytes_per_step = chunk / steps + 8
