"""Carries a run from its start to its end, under any launcher."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rainbowx.coordinator import Coordinator
from rainbowx.interrupts import Interrupts
from rainbowx.process import Ticket, WorkerProcess
from rainbowx.roles import make_role
from rainbowx.run import LIMIT_REASONS, Run
from rainbowx.serial import SerialTeam
from rainbowx.supervisor import Handle, Supervisor
from rainbowx.transports.embedded import EmbeddedServer
from rainbowx.transports.memory import MemoryTransport
from rainbowx_core.errors import RainbowxError
from rainbowx_core.machine import keep_freed_memory
from rainbowx_core.messages import Event, Identity, Phase
from rainbowx_core.transport import Channel, Transport
from rainbowx_dashboard.feeds import FolderFeed
from rainbowx_dashboard.server import serving
from rainbowx_dashboard.status import StatusLine

ROLES = ("replay", "learner", "actor", "evaluator")
FINAL_EVALUATION_SECONDS = 60

Team = Supervisor | SerialTeam


@dataclass(frozen=True)
class Launch:
    """How to run, as opposed to what."""

    serial: bool = False
    redis: str | None = None
    ray: str | None = None
    port: int | None = None  # the dashboard's; None takes the first free one from the default up
    dashboard: bool = True
    quiet: bool = False
    roles: tuple[str, ...] = ROLES  # those to start here; the others join through Redis
    final_evaluation: bool = True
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
            from rainbowx.ray_cluster import RayCluster

            cluster = stack.enter_context(closing(RayCluster(launch.ray, run, scratch, redis)))
            redis = cluster.redis
        feeds: list[FolderFeed] = []
        address = stack.enter_context(serving(feeds, launch.port)) if launch.dashboard else None

        interrupts = stack.enter_context(Interrupts().caught())
        open_folder()
        stack.callback(run.lock.release)
        channel = Channel(
            stack.enter_context(open_transport(run.manifest.id, launch.serial, redis, scratch)), run.manifest.id
        )
        feeds.append(FolderFeed(run.folder, channel))
        status = stack.enter_context(closing(StatusLine(launch.quiet)))
        coordinator = Coordinator(run, channel, status, shared=bool(redis), keeps_checkpoints=bool(cluster))
        _greet(run, coordinator, address)

        def start(identity: Identity) -> Handle:
            folders = (*run.user_folders, *filter(None, sys.path))
            ticket = Ticket(run.manifest.id, coordinator.plan, identity, redis, str(run.folder.path), folders, factory)
            if cluster:
                return cluster.start(ticket)
            return WorkerProcess(
                ticket, scratch, run.folder.logs / f"{identity.name}.log" if launch.roles == ROLES else None
            )

        team: Team
        if launch.serial:
            stack.enter_context(_threads(run.settings.learner.threads))
            team = SerialTeam(lambda who: make_role(coordinator.plan, channel, who, run.folder, run.factory, True))
        else:
            team = Supervisor(start, coordinator.tell, run.settings.actor.stall_seconds)
        stack.callback(team.kill)

        def tend() -> int:
            """Upkeep. Returns how many actors to have."""
            launch.on_tick()
            return cluster.tend(coordinator.tell) if cluster else run.settings.actor.count * ("actor" in launch.roles)

        return _conduct(coordinator, team, launch, interrupts, tend)


def _conduct(
    coordinator: Coordinator, team: Team, launch: Launch, interrupts: Interrupts, tend: Callable[[], int]
) -> dict[str, Any]:
    errors: list[str] = []
    wait = 0 if launch.serial else 0.05

    @contextmanager
    def noting_failure() -> Iterator[None]:
        try:
            yield
        except RainbowxError as error:
            errors.append(str(error))
            coordinator.stop_reason = "error"

    def tick() -> None:
        with noting_failure():
            tend()
            coordinator.tick()

    def wait_for(done: Callable[[], bool], seconds: float, keep_alive: bool = False) -> None:
        deadline = time.monotonic() + seconds
        while not (done() or errors) and time.monotonic() < deadline:
            if keep_alive:
                team.advance()
            tend()
            coordinator.tick(wait)

    with noting_failure():
        number, actors = coordinator.plan.launch, 0
        team.add(Identity(role, 0, number) for role in launch.roles if role != "actor")
        while not (coordinator.stop_reason or interrupts.count):
            wanted = tend()
            team.add(Identity("actor", index, number) for index in range(actors, wanted))
            actors = max(actors, wanted)
            team.advance()
            coordinator.tick(wait)
    coordinator.end("interrupted")

    coordinator.enter("finishing")
    with noting_failure():
        team.stop(("actor", "learner", "replay"), tick)
    with noting_failure():
        tally = coordinator.tally
        if "replay" not in launch.roles:  # it stops by itself, and its last report has the totals
            wait_for(lambda: all(member.silence > 1.5 for member in tally.alive("replay")), 5)
        if launch.final_evaluation and coordinator.stop_reason in ("steps", "minutes") and tally.values["updates"]:
            patience = FINAL_EVALUATION_SECONDS if "evaluator" in launch.roles or tally.alive("evaluator") else 0

            def evaluated() -> bool:
                return tally.has_finished("evaluator") or interrupts.count > 0

            wait_for(evaluated, min(3, patience), keep_alive=True)
            if patience and not evaluated():
                coordinator.status.note(f"Saved. Playing a last evaluation for up to {patience} s; Ctrl-C skips it.")
                wait_for(evaluated, patience, keep_alive=True)
    with noting_failure():
        team.stop(("evaluator",), tick)
    tick()

    phase: Phase = "failed" if errors else "finished" if coordinator.stop_reason in LIMIT_REASONS else "stopped"
    with noting_failure():
        summary = coordinator.conclude(phase, errors[0] if errors else None)
    if errors:
        raise RainbowxError(errors[0])
    coordinator.status.conclude(summary, coordinator.run.folder.path)
    return summary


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


@contextmanager
def open_transport(run: str, serial: bool, redis: str | None, scratch: Path) -> Iterator[Transport]:
    if serial:
        yield MemoryTransport()
    elif redis is None:
        with closing(EmbeddedServer(scratch / "socket")) as server:
            yield server
    else:
        from rainbowx.discovery import LINGER
        from rainbowx.transports.redis import RedisTransport

        with closing(RedisTransport(redis, run)) as transport:
            transport.clear({})  # what a killed launch of this run left
            try:
                yield transport
            finally:
                with suppress(RainbowxError):
                    transport.clear(LINGER)


def _pack_factory(factory: Callable) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(factory)
    except Exception as error:
        raise RainbowxError(
            f"The environment's function cannot be sent to the workers: {error}. Open files and locks inside it."
        ) from error


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """A serial run borrows the caller's process, and gives its threads and random state back."""
    import random

    import numpy as np
    import torch

    keep_freed_memory()
    threads, states = torch.get_num_threads(), (random.getstate(), np.random.get_state(), torch.get_rng_state())
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
