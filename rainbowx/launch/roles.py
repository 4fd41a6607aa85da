"""The roles, as every launcher sees them. Each imports only what it needs: the replay service, for one, no torch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from rainbowx_core.imports import import_object
from rainbowx_core.machine import cores
from rainbowx_core.messages import Identity, Plan, Weights
from rainbowx_core.pulse import Pulse
from rainbowx_core.role import Role, random_stream
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.settings import Settings
from rainbowx_core.transport import Channel

if TYPE_CHECKING:
    from rainbowx_actors.camera import Filming
    from rainbowx_actors.envs.source import Factories, Source

MOST_EMULATOR_THREADS = 4  # of the evaluator. Torch's own would wait for each other on a busy machine.


@dataclass(frozen=True)
class Surroundings:
    """What a role may need besides the plan and its channel."""

    folder: RunFolder | None = None  # where it can reach the run folder
    factories: Factories | None = None
    serial: bool = False  # the clock must not affect the run
    pulse: Pulse = field(default_factory=Pulse)
    film: Callable[[Weights, float], Filming] | None = None
    evaluators_card: str | None = None


def _replay(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    from rainbowx_replay.service import ReplayService

    return ReplayService(plan, channel, identity, around.folder.replay if around.folder else None)


def _learner(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    import torch

    from rainbowx_learner.learner import Learner

    _import_agents_code(plan)
    if not around.serial:
        torch.set_num_threads(plan.settings["learner"]["threads"])

    assert around.folder
    return Learner(plan, channel, identity, around.folder, timed_broadcasts=not around.serial)


def _actor(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    from rainbowx_actors.actor import Actor
    from rainbowx_actors.turns import TurnTaker

    _import_agents_code(plan)
    if plan.takes_turns:
        return TurnTaker(plan, channel, identity, _source(plan, around), _source(plan, around, scored=True))
    return Actor(plan, channel, identity, _source(plan, around))


def _evaluator(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    from rainbowx_actors.camera import Camera
    from rainbowx_actors.envs.vector import make_vector
    from rainbowx_actors.episodes import side_by_side
    from rainbowx_actors.evaluator import Evaluator

    settings = Settings.model_validate(plan.settings)
    count = side_by_side(settings.eval.episodes, settings, plan.counts_resets)
    rng = random_stream(settings.run.seed, identity).spawn(1)[0]
    threads = 1 if around.serial else max(1, min(cores() // 4, MOST_EMULATOR_THREADS))
    envs = make_vector(_source(plan, around, scored=True), count, rng, plan.spec, threads)
    camera = Camera(channel, around.film) if around.film and plan.can_film else None
    return Evaluator(plan, channel, identity, envs, camera, around.evaluators_card)


def _import_agents_code(plan: Plan) -> None:
    """Before a role seeds the generators and sets torch's defaults, which the user's modules may do too."""
    for name in filter(None, (plan.settings["agent"]["torso"], plan.settings["agent"]["loss"])):
        import_object(name)


def _source(plan: Plan, around: Surroundings, scored: bool = False) -> Source:
    from rainbowx_actors.envs.source import Factories

    return (around.factories or Factories()).source(Settings.model_validate(plan.settings), scored, around.pulse)


@dataclass(frozen=True)
class RoleKind:
    build: Callable[[Plan, Channel, Identity, Surroundings], Role]
    # It runs the user's environment, which may hang, or do better after a restart. The others have state to save.
    plays: bool
    stop_seconds: float  # that it is given to exit in. Calls into an environment are also judged one by one.
    turn_steps: int | None  # the most that it takes in one turn of a serial run
    outlasts_training: bool = False  # it goes on while the run is finishing
    uses_torch: bool = True


# In the order that they start, and take their turns in a serial run.
ROLES = {
    "replay": RoleKind(_replay, plays=False, stop_seconds=60, turn_steps=4, uses_torch=False),
    "learner": RoleKind(_learner, plays=False, stop_seconds=60, turn_steps=1),
    "actor": RoleKind(_actor, plays=True, stop_seconds=600, turn_steps=16),
    "evaluator": RoleKind(_evaluator, plays=True, stop_seconds=600, turn_steps=None, outlasts_training=True),
}


def roles_of(plan: Plan) -> dict[str, RoleKind]:
    """Those that this run has."""
    if plan.settings["eval"]["enabled"] and not plan.takes_turns:
        return ROLES
    roles = {name: kind for name, kind in ROLES.items() if name != "evaluator"}
    return roles | {"actor": replace(ROLES["actor"], outlasts_training=plan.takes_turns)}


def make_role(plan: Plan, channel: Channel, identity: Identity, around: Surroundings) -> Role:
    return ROLES[identity.role].build(plan, channel, identity, around)
