"""Starts or resumes a run, and sets up what it needs around it: its transport, its sinks and its dashboard."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rainbowx.control.coordinator import Coordinator
from rainbowx.control.records import Records
from rainbowx.launch.course import Team, run_to_end
from rainbowx.launch.interrupts import Interrupts
from rainbowx.launch.process import WorkerSpec
from rainbowx.launch.roles import Surroundings, make_role
from rainbowx.launch.serial import SerialTeam
from rainbowx.launch.site import Launch, Site, open_site
from rainbowx.launch.supervisor import Handle, Supervisor
from rainbowx.prepare.asked import Asked, Values
from rainbowx.prepare.run import Run, finished_summary, new_run, reopen_run
from rainbowx.result import PathLike, Result
from rainbowx.transports.choice import open_transport
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import is_findable
from rainbowx_core.messages import Event, Identity
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.transport import Channel
from rainbowx_dashboard.live.server import serving
from rainbowx_dashboard.live.status import StatusLine
from rainbowx_dashboard.live.tensorboard import EventFile
from rainbowx_dashboard.live.views import FolderView


def start_run(
    asked: Asked, out: PathLike | None, launch: Launch, started: float, factory: Callable | None = None
) -> Result:
    with open_site(launch) as site:
        run = new_run(asked, site.survey, factory, started)
        summary = execute(run, launch, site, lambda: run.create_folder(out))
    return Result(run.folder.path, summary)


def resume_run(
    path: PathLike, typed: Values, launch: Launch, started: float, factory: Callable | None = None
) -> Result:
    folder = RunFolder(Path(path).expanduser().absolute())
    summary = finished_summary(folder, typed)
    more_time = "run.minutes" in typed and not launch.learner_only  # a container repeats its command
    if summary and not more_time:
        if not launch.quiet:
            reason = summary["stop_reason"]
            print(f"{path} has reached its limit ({reason}). Give a new one to go on.", file=sys.stderr)
        return Result(folder.path, summary)

    def reopen_folder() -> None:
        if launch.redis:
            from rainbowx.transports.discovery import refuse_second_learner

            refuse_second_learner(launch.redis, run.id)  # from a copy of the folder
        run.write_start()
        folder.summary.unlink(missing_ok=True)

    with open_site(launch) as site:
        run = reopen_run(folder, typed, site.survey, factory, started)
        try:
            return Result(folder.path, execute(run, launch, site, reopen_folder))
        finally:
            run.lock.release()


def execute(run: Run, launch: Launch, site: Site, open_folder: Callable[[], None]) -> dict[str, Any]:
    """Train until a limit or an interrupt, and return the summary. Raises on failure, after saving what it can.

    `open_folder` is called once all that can be refused has been checked.
    """
    with ExitStack() as stack:
        factory = _pack_factory(run.factory) if run.factory and not launch.serial else None
        if not launch.serial:
            _require_importable(run)
        site.admit(run)
        views: list[FolderView] = []
        address = stack.enter_context(serving(views, launch.port)) if launch.dashboard else None

        interrupts = stack.enter_context(Interrupts().caught())
        open_folder()
        stack.callback(run.lock.release)
        channel = Channel(stack.enter_context(open_transport(run.id, launch.serial, site.redis, site.scratch)), run.id)
        views.append(FolderView(run.folder, channel))
        status = stack.enter_context(closing(StatusLine(launch.quiet)))
        sinks = [EventFile(run.folder.tensorboard), status]
        records = stack.enter_context(closing(Records(run.folder, run.protocol, sinks)))
        coordinator = Coordinator(run, channel, records, shared=bool(site.redis), keeps_checkpoints=bool(launch.ray))
        for line in _greeting(run, resumed=coordinator.plan.launch > 0):
            coordinator.tell(Event("info", line))
            status.note(line)
        status.note(f"Run folder: {run.folder.path}" + (f"\nDashboard: {address}" if address else ""))

        def start(identity: Identity) -> Handle:
            folders = (*run.user_folders, *filter(None, sys.path))
            return site.start(
                WorkerSpec(run.id, coordinator.plan, identity, site.redis, str(run.folder.path), folders, factory)
            )

        team: Team
        if launch.serial:
            around = Surroundings(run.folder, run.factory, serial=True)
            team = SerialTeam(
                lambda identity: make_role(coordinator.plan, channel, identity, around), run.settings.learner.threads
            )
        else:
            team = Supervisor(start, coordinator.tell, run.settings.actor.stall_seconds)
        stack.callback(team.kill)

        def upkeep() -> int:
            launch.on_tick()
            return site.upkeep(coordinator.tell)

        summary = run_to_end(coordinator, team, launch.roles, interrupts, upkeep)
        status.conclude(summary, run.folder.path)
        return summary


def _greeting(run: Run, resumed: bool) -> list[str]:
    settings, limits, hardware = run.settings, run.settings.run, run.hardware
    ends = [f"{limits.steps:,} steps"] if limits.steps else []
    ends += [f"{limits.minutes:g} minutes"] if limits.minutes else []
    ends += [f"a return of {limits.until_return:g}"] if limits.until_return is not None else []
    actors = f"{settings.actor.count:,}, with {settings.actor.count * settings.actor.envs:,} environments in all"
    return [
        f"{'Resuming' if resumed else 'Training'} {settings.agent.name} on {settings.env.id} "
        f"with the {limits.preset} preset, until {' or '.join(ends)}.",
        f"Device: {hardware.device}. Actors: {'those that join' if hardware.layout == 'joined' else actors}.",
        *filter(None, [hardware.device.note]),
        *run.derived.recipe.notes,
    ]


def _require_importable(run: Run) -> None:
    """Workers find the user's code by name. This process may know names that they cannot."""
    env = run.settings.env
    names = [run.settings.agent.torso, *(entry if isinstance(entry, str) else entry.id for entry in env.wrappers)]
    for name in filter(None, names if run.factory else [*names, env.id]):
        if ":" in name and not is_findable(name.partition(":")[0]):
            raise RainbowxError(
                f"The workers cannot import '{name}', because its module exists only in this process. "
                "Move it into a file of its own in the current folder, or pass serial=True."
            )


def _pack_factory(factory: Callable) -> bytes:
    import cloudpickle

    module = sys.modules.get(getattr(getattr(factory, "func", factory), "__module__", ""))
    try:
        if module and not is_findable(module.__name__):
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(factory)
    except Exception as error:
        raise RainbowxError(
            f"The environment's function cannot be sent to the workers: {error}. Open files and locks inside it."
        ) from error
