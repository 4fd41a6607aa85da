"""Starts or resumes a run, and sets up what it needs around it: its transport, its sinks and its dashboard."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rainbowx.control import caveats
from rainbowx.control.callbacks import Callbacks
from rainbowx.control.coordinator import Coordinator
from rainbowx.control.env_calls import EnvCalls
from rainbowx.control.records import Records
from rainbowx.launch.course import Team, run_to_end
from rainbowx.launch.functions import NO_FUNCTIONS, Functions
from rainbowx.launch.hangs import watching_this_process
from rainbowx.launch.interrupts import Interrupts
from rainbowx.launch.jobs import WorkerSpec
from rainbowx.launch.roles import Surroundings, make_role
from rainbowx.launch.serial import SerialTeam
from rainbowx.launch.site import Launch, Site, open_site
from rainbowx.launch.supervisor import Handle, Supervisor
from rainbowx.launch.user_code import UserCode
from rainbowx.prepare.asked import Asked, Values
from rainbowx.prepare.changes import find_changes
from rainbowx.prepare.run import (
    REPEATABLE,
    Run,
    finished_summary,
    lasting_path,
    new_run,
    reopen_run,
    require_same_settings,
)
from rainbowx.result import PathLike, Result
from rainbowx.transports.choice import open_transport
from rainbowx.transports.embedded import EmbeddedServer
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Event, Identity
from rainbowx_core.pulse import Pulse
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.transport import Channel
from rainbowx_core.weights_files import describe_network
from rainbowx_dashboard.live.board import Board
from rainbowx_dashboard.live.server import serving
from rainbowx_dashboard.live.status import StatusLine
from rainbowx_dashboard.live.tensorboard import EventFile
from rainbowx_dashboard.live.views import FolderView


def start_run(
    asked: Asked, out: PathLike | None, launch: Launch, started: float, functions: Functions = NO_FUNCTIONS
) -> Result:
    if launch.resume:
        if out is None:
            raise RainbowxError("--resume needs --out, to know where to look for the run.")
        if RunFolder(lasting_path(out)).manifest.exists():
            return take_up(lasting_path(out), asked.values, launch, started, functions)
    code = UserCode(functions, launch.serial, launch.tell)
    with open_site(launch) as site:
        run = new_run(asked, site.survey, started, code.probe)
        summary = execute(run, code, launch, site, lambda: run.create_folder(out))
    return Result(run.folder.path, summary)


def take_up(path: Path, asked: Values, launch: Launch, started: float, functions: Functions = NO_FUNCTIONS) -> Result:
    """Resume a run by the command that began it. Only what is REPEATABLE may have changed."""
    require_same_settings(RunFolder(path), asked)
    changes = {key: value for key, value in asked.items() if key in REPEATABLE}
    return resume_run(path, changes, launch, started, functions)


def resume_run(
    path: PathLike, typed: Values, launch: Launch, started: float, functions: Functions = NO_FUNCTIONS
) -> Result:
    folder = RunFolder(Path(path).expanduser().absolute())
    changed = find_changes(folder, folder.read_start()[0], typed).keys() - {*REPEATABLE, "actor.count"}
    summary = finished_summary(folder, typed)
    more_time = "run.minutes" in typed and not launch.resume  # a scheduler repeats its command
    if summary and not more_time:
        text = f"{path} has reached its limit ({summary['stop_reason']})"
        if changed:
            raise RainbowxError(f"{text}, so {min(changed)} would have no effect. Give a new limit too.")
        launch.tell(f"{text}. Give a new one to go on.")
        return Result(folder.path, summary)

    def reopen_folder() -> None:
        if launch.redis:
            from rainbowx.transports.discovery import refuse_second_learner

            refuse_second_learner(launch.redis, run.id)  # from a copy of the folder
        run.reopen_folder()

    code = UserCode(functions, launch.serial, launch.tell)
    with open_site(launch) as site:
        run = reopen_run(folder, typed, site.survey, started, code.probe)
        try:
            return Result(folder.path, execute(run, code, launch, site, reopen_folder))
        finally:
            run.lock.release()


def execute(run: Run, code: UserCode, launch: Launch, site: Site, open_folder: Callable[[], None]) -> dict[str, Any]:
    """Train until a limit or an interrupt, and return the summary. Raises on failure, after saving what it can.

    `open_folder` is called once all that can be refused has been checked.
    """
    with ExitStack() as stack:
        functions = code.callbacks(run.settings)
        site.admit(run, code.modules)
        if launch.redis:
            from rainbowx.transports.fitness import require_fit

            require_fit(launch.redis, run.largest_message)
        pulse = Pulse()
        interrupts = stack.enter_context(Interrupts(pulse).caught())  # first, to last while the dashboard closes
        board = Board()
        address = stack.enter_context(serving(board, launch.port)) if launch.dashboard else None

        open_folder()
        stack.callback(run.lock.release)
        transport = stack.enter_context(open_transport(run.id, launch.serial, site.redis))
        channel = Channel(transport, run.id)
        board.views.append(FolderView(run.name, run.folder, channel))
        status = stack.enter_context(closing(StatusLine(launch.quiet)))
        sinks = [EventFile(run.folder.tensorboard), status]
        protocol, network = run.probe.protocol(run.settings), describe_network(run.settings, run.probe.spec)
        records = stack.enter_context(closing(Records(run.folder, protocol, network, sinks)))
        callbacks = stack.enter_context(closing(Callbacks(functions, EnvCalls(run.folder))))
        coordinator = Coordinator(run, channel, records, callbacks, shared=bool(site.redis))
        for line in _greeting(run, resumed=coordinator.plan.launch > 0):
            coordinator.tell(Event("info", line))
            status.note(line)
        if code.lacks_callbacks(run.settings):
            coordinator.tell(Event("warning", caveats.MISSING_CALLBACKS))
        coordinator.show_start()
        status.note(f"Run folder: {run.folder.path}" + (f"\nDashboard: {address}" if address else ""))

        def start(identity: Identity) -> Handle:
            folders = (*run.user_folders, *filter(None, sys.path))
            connection = transport.connect().detach() if isinstance(transport, EmbeddedServer) else None
            about = run.id, coordinator.plan, identity, site.redis, str(run.folder.path), folders, code.packed_factories
            return site.start(WorkerSpec(*about, connection=connection, evaluators_card=run.evaluators_card))

        team: Team
        if launch.serial:
            around, threads = Surroundings(run.folder, code.factories, True, pulse), run.settings.learner.threads
            team = SerialTeam(lambda identity: make_role(coordinator.plan, channel, identity, around), threads, pulse)
            stack.enter_context(watching_this_process(pulse, run.settings.actor.stall_seconds, status.note))
        else:
            team = Supervisor(start, coordinator.tell)
        stack.callback(team.kill)

        def upkeep() -> int:
            launch.on_tick()
            return site.upkeep(coordinator.tell)

        summary = run_to_end(coordinator, team, launch.roles, interrupts, upkeep)
        callbacks.finish(lambda: interrupts.count > 0, status.note)
        status.conclude(summary, run.folder.path)
        return summary


def _greeting(run: Run, resumed: bool) -> list[str]:
    settings, limits, hardware = run.settings, run.settings.run, run.hardware
    ends = [f"{limits.steps:,} steps"] if limits.steps else []
    ends += [f"{limits.minutes:g} minutes"] if limits.minutes else []
    ends += [f"a return of {limits.until_return:g}"] if limits.until_return is not None else []
    envs = settings.actor.count * settings.actor.envs
    actors = f"{settings.actor.count:,}, with {envs:,} environment{'s' * (envs > 1)} in all"
    return [
        f"{'Resuming' if resumed else 'Training'} {settings.agent.name} on {settings.env.id} "
        f"with the {limits.preset} preset, until {' or '.join(ends)}.",
        f"Device: {hardware.device}. Actors: {'those that join' if hardware.layout == 'joined' else actors}.",
        *filter(None, [hardware.device.note]),
        *run.derived.recipe.notes,
        *run.notes,
    ]
