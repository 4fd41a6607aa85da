"""Where a run's workers go: this machine, or a Ray cluster."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from rainbowx.launch.errands import scratch_folder
from rainbowx.launch.fork_server import ForkServer
from rainbowx.launch.jobs import WorkerSpec
from rainbowx.launch.process import WorkerProcess
from rainbowx.launch.roles import ROLES
from rainbowx.launch.supervisor import Handle
from rainbowx.prepare.hardware import Hardware, Layout, survey
from rainbowx.prepare.run import Run
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Event
from rainbowx_core.settings import Settings


@dataclass(frozen=True)
class Launch:
    """How to run, as opposed to what."""

    serial: bool = False
    redis: str | None = None
    ray: str | None = None
    port: int | None = None  # the dashboard's; None takes the first free one from the default up
    quiet: bool = False
    resume: bool = False  # if the folder already holds the run that is asked for
    runs: int = 1  # how many share the machine, or the Ray cluster
    dashboard: bool = True
    learner_only: bool = False  # the other roles join through Redis
    on_tick: Callable[[], None] = lambda: None
    forks: ForkServer = field(default_factory=ForkServer)  # the caller may have started it already

    def __post_init__(self) -> None:
        if self.serial and (self.redis or self.ray):
            raise RainbowxError("--serial runs everything in one process, so it takes neither --redis nor --ray.")

    @property
    def roles(self) -> tuple[str, ...]:
        """Those to start here."""
        return ("learner",) if self.learner_only else tuple(ROLES)

    def tell(self, text: str) -> None:
        """Before there is a status line."""
        with suppress(OSError):
            if not self.quiet:
                print(text, file=sys.stderr)


class Site(Protocol):
    redis: str | None

    def survey(self, settings: Settings) -> Hardware:
        """Refuses devices that `settings` name and the site lacks."""

    def admit(self, run: Run, modules: dict[str, str]) -> None:
        """Comes before the first worker. Refuses a run that the site could not hold. `modules` are files by name."""

    def start(self, worker_spec: WorkerSpec) -> Handle: ...

    def upkeep(self, tell: Callable[[Event], None]) -> int:
        """Returns how many actors the launcher should have."""


class ThisMachine:
    def __init__(self, launch: Launch, scratch: Path) -> None:
        self.launch = launch
        self.scratch = scratch
        self.redis = launch.redis

    def survey(self, settings: Settings) -> Hardware:
        launch = self.launch
        layout: Layout = "serial" if launch.serial else "joined" if launch.learner_only else "processes"
        return survey(settings, layout, launch.runs)

    def admit(self, run: Run, modules: dict[str, str]) -> None:
        self.run = run

    def start(self, worker_spec: WorkerSpec) -> Handle:
        log = self.run.folder.logs / f"{worker_spec.identity.name}.log"
        return WorkerProcess(worker_spec, self.scratch, None if self.launch.learner_only else log, self.launch.forks)

    def upkeep(self, tell: Callable[[Event], None]) -> int:
        return 0 if self.launch.learner_only else self.run.settings.actor.count


@contextmanager
def open_site(launch: Launch) -> Iterator[Site]:
    if launch.redis:
        from rainbowx.transports.redis import require_reachable

        require_reachable(launch.redis)
    with scratch_folder() as scratch, closing(launch.forks):
        if not launch.ray:
            yield ThisMachine(launch, Path(scratch))
            return
        from rainbowx.launch.ray.cluster import RayCluster

        with closing(RayCluster(launch.ray, Path(scratch), launch.redis, launch.runs)) as cluster:
            yield cluster
