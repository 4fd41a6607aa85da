"""Builds a role from its name. Each imports only what it needs: the replay service, for one, no torch."""

import random
import time
from collections.abc import Callable

import numpy as np

from rainbowx_core.messages import Checkpoint, Identity, Plan
from rainbowx_core.role import Role, random_stream
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.settings import Settings
from rainbowx_core.transport import Channel


class CoordinatorCheckpoints:
    """For a learner that cannot reach the run folder: the coordinator keeps its checkpoints."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel

    def write_checkpoint(self, data: bytes) -> None:
        while not self.channel.send(Checkpoint(data), timeout=1):
            pass

    def read_checkpoint(self, warn: Callable[[str], object]) -> bytes:
        while (checkpoint := self.channel.latest(Checkpoint)) is None:
            time.sleep(0.1)
        return checkpoint.data


def make_role(
    plan: Plan, channel: Channel, identity: Identity, folder: RunFolder | None, factory: Callable | None, serial: bool
) -> Role:
    arguments = (plan, channel, identity)
    if identity.role == "replay":
        from rainbowx_replay.service import ReplayService

        return ReplayService(*arguments, snapshot=folder.replay if folder else None)
    if identity.role == "learner":
        from rainbowx_learner.learner import Learner

        return Learner(*arguments, checkpoints=folder or CoordinatorCheckpoints(channel), timed_broadcasts=not serial)

    from rainbowx_actors.actor import Actor
    from rainbowx_actors.envs.source import find_source
    from rainbowx_actors.evaluator import Evaluator

    settings = Settings.model_validate(plan.settings)
    seed = int(random_stream(settings.run.seed, identity).spawn(1)[0].integers(2**32))
    random.seed(seed)  # for environments that draw from the global generators
    np.random.seed(seed)
    source = find_source(settings.env, factory)
    if identity.role == "actor":
        return Actor(*arguments, source=source)
    return Evaluator(*arguments, source=source, timed_clips=not serial)
