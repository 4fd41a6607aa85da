"""Sets up what a run needs around it: its transport, its dashboard, and a way to start workers."""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rainbowx.control.coordinator import Coordinator
from rainbowx.launch.course import Team, run_to_end
from rainbowx.launch.interrupts import Interrupts
from rainbowx.launch.process import WorkerProcess, WorkerSpec
from rainbowx.launch.roles import make_role
from rainbowx.launch.serial import SerialTeam, borrowed_process
from rainbowx.launch.supervisor import Handle, Supervisor
from rainbowx.prepare.run import Run
from rainbowx.transports.choice import open_transport
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Event, Identity
from rainbowx_core.transport import Channel
from rainbowx_dashboard.live.server import serving
from rainbowx_dashboard.live.status import StatusLine
from rainbowx_dashboard.live.views import FolderView

ROLES = ("replay", "learner", "actor", "evaluator")


@dataclass(frozen=True)
class Launch:
    """How to run, as opposed to what."""

    serial: bool = False
    redis: str | None = None
    ray: str | None = None
    port: int | None = None  # the dashboard's; None takes the first free one from the default up
    cluster_runs: int = 1  # how many runs share the Ray cluster
    dashboard: bool = True
    quiet: bool = False
    roles: tuple[str, ...] = ROLES  # those to start here; the others join through Redis
    on_tick: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        if self.serial and (self.redis or self.ray):
            raise RainbowxError("--serial runs everything in one process, so it takes neither --redis nor --ray.")


def execute(run: Run, launch: Launch, open_folder: Callable[[], None]) -> dict[str, Any]:
    """Train until a limit or an interrupt, and return the summary. Raises on failure, after saving what it can.

    `open_folder` is called once all that can be refused has been checked.
    """
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rainbowx-", ignore_cleanup_errors=True)))
        factory = _pack_factory(run.factory) if run.factory and not launch.serial else None
        redis, cluster = launch.redis, None
        if redis:
            from rainbowx.transports.redis import require_reachable

            require_reachable(redis)
        if launch.ray:
            from rainbowx.launch.ray.cluster import RayCluster

            cluster = stack.enter_context(closing(RayCluster(launch.ray, run, scratch, redis, launch.cluster_runs)))
            redis = cluster.redis
        views: list[FolderView] = []
        address = stack.enter_context(serving(views, launch.port)) if launch.dashboard else None

        interrupts = stack.enter_context(Interrupts().caught())
        open_folder()
        stack.callback(run.lock.release)
        channel = Channel(
            stack.enter_context(open_transport(run.manifest.id, launch.serial, redis, scratch)), run.manifest.id
        )
        views.append(FolderView(run.folder, channel))
        status = stack.enter_context(closing(StatusLine(launch.quiet)))
        coordinator = Coordinator(run, channel, status, shared=bool(redis), keeps_checkpoints=bool(cluster))
        _greet(run, coordinator, address)

        def start(identity: Identity) -> Handle:
            folders = (*run.user_folders, *filter(None, sys.path))
            worker_spec = WorkerSpec(
                run.manifest.id, coordinator.plan, identity, redis, str(run.folder.path), folders, factory
            )
            if cluster:
                return cluster.start(worker_spec)
            return WorkerProcess(
                worker_spec, scratch, run.folder.logs / f"{identity.name}.log" if launch.roles == ROLES else None
            )

        team: Team
        if launch.serial:
            stack.enter_context(borrowed_process(run.settings.learner.threads))
            team = SerialTeam(lambda who: make_role(coordinator.plan, channel, who, run.folder, run.factory, True))
        else:
            team = Supervisor(start, coordinator.tell, run.settings.actor.stall_seconds)
        stack.callback(team.kill)

        def upkeep() -> int:
            """Upkeep. Returns how many actors to have."""
            launch.on_tick()
            return cluster.upkeep(coordinator.tell) if cluster else run.settings.actor.count * ("actor" in launch.roles)

        return run_to_end(coordinator, team, launch.roles, interrupts, upkeep)


def _greet(run: Run, coordinator: Coordinator, address: str | None) -> None:
    settings, limits = run.settings, run.settings.run
    ends = [f"{limits.steps:,} steps"] if limits.steps else []
    ends += [f"{limits.minutes:g} minutes"] if limits.minutes else []
    ends += [f"a return of {limits.until_return:g}"] if limits.until_return is not None else []
    text = (
        f"{'Resuming' if coordinator.plan.launch else 'Training'} {settings.agent.name} on {settings.env.id} "
        f"with the {limits.preset} preset, until {' or '.join(ends)}."
    )
    coordinator.tell(Event("info", text))
    for line in (text, *run.notes, f"Run folder: {run.folder.path}", *([f"Dashboard: {address}"] if address else [])):
        coordinator.status.note(line)


def _pack_factory(factory: Callable) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(factory)
    except Exception as error:
        raise RainbowxError(
            f"The environment's function cannot be sent to the workers: {error}. Open files and locks inside it."
        ) from error
