"""The roles, as every launcher sees them. Each imports only what it needs: the replay service, for one, no torch."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rainbowx_core.imports import import_object
from rainbowx_core.messages import Checkpoint, Identity, Plan
from rainbowx_core.role import Role
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.settings import Settings
from rainbowx_core.transport import Channel

if TYPE_CHECKING:
    from rainbowx_actors.envs.source import Source


@dataclass(frozen=True)
class Surroundings:
    """What a role may need besides the plan and its channel."""

    folder: RunFolder | None = None  # where it can reach the run folder
    factory: Callable | None = None  # the user's function that makes the environment
    serial: bool = False  # the clock must not affect the run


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


def _replay(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    from rainbowx_replay.service import ReplayService

    return ReplayService(plan, channel, identity, around.folder.replay if around.folder else None)


def _learner(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    from rainbowx_learner.learner import Learner

    if torso := plan.settings["agent"]["torso"]:
        import_object(torso)  # before the learner seeds torch and sets its defaults, which the module may do too

    checkpoints = around.folder or CoordinatorCheckpoints(channel)
    return Learner(plan, channel, identity, checkpoints, timed_broadcasts=not around.serial)


def _actor(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    from rainbowx_actors.actor import Actor

    return Actor(plan, channel, identity, _source(plan, around))


def _evaluator(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    from rainbowx_actors.evaluator import Evaluator

    return Evaluator(plan, channel, identity, _source(plan, around), timed_clips=not around.serial)


def _source(plan: Plan, around: Surroundings) -> "Source":
    from rainbowx_actors.envs.source import find_source

    return find_source(Settings.model_validate(plan.settings).env, around.factory)


@dataclass(frozen=True)
class RoleKind:
    build: Callable[[Plan, Channel, Identity, Surroundings], Role]
    # It runs the user's environment, which may hang, or do better after a restart. The others have state to save.
    plays: bool
    stop_seconds: float  # that it is given to exit in
    turn_steps: int  # the most that it takes in one turn of a serial run
    outlasts_training: bool = False  # it goes on while the run is finishing


# In the order that they start, and take their turns in a serial run.
ROLES = {
    "replay": RoleKind(_replay, plays=False, stop_seconds=60, turn_steps=4),
    "learner": RoleKind(_learner, plays=False, stop_seconds=60, turn_steps=1),
    "actor": RoleKind(_actor, plays=True, stop_seconds=2, turn_steps=16),
    "evaluator": RoleKind(_evaluator, plays=True, stop_seconds=2, turn_steps=256, outlasts_training=True),
}


def make_role(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    return ROLES[identity.role].build(plan, channel, identity, around)
