"""Where a run's workers go: this machine, or a Ray cluster."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rainbowx.launch.process import WorkerProcess, WorkerSpec
from rainbowx.launch.roles import ROLES
from rainbowx.launch.supervisor import Handle
from rainbowx.prepare.hardware import Hardware, survey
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
    cluster_runs: int = 1  # how many runs share the Ray cluster
    dashboard: bool = True
    learner_only: bool = False  # the other roles join through Redis
    on_tick: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        if self.serial and (self.redis or self.ray):
            raise RainbowxError("--serial runs everything in one process, so it takes neither --redis nor --ray.")

    @property
    def roles(self) -> tuple[str, ...]:
        """Those to start here."""
        return ("learner",) if self.learner_only else tuple(ROLES)


class Site(Protocol):
    scratch: Path  # a private folder
    redis: str | None

    def survey(self, settings: Settings) -> Hardware:
        """Refuses devices that `settings` name and the site lacks."""

    def admit(self, run: Run) -> None:
        """Comes before the first worker. Refuses a run that the site could not hold."""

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
        return survey(settings, "serial" if launch.serial else "joined" if launch.learner_only else "processes")

    def admit(self, run: Run) -> None:
        self.run = run

    def start(self, worker_spec: WorkerSpec) -> Handle:
        log = self.run.folder.logs / f"{worker_spec.identity.name}.log"
        return WorkerProcess(worker_spec, self.scratch, None if self.launch.learner_only else log)

    def upkeep(self, tell: Callable[[Event], None]) -> int:
        return 0 if self.launch.learner_only else self.run.settings.actor.count


@contextmanager
def open_site(launch: Launch) -> Iterator[Site]:
    if launch.redis:
        from rainbowx.transports.redis import require_reachable

        require_reachable(launch.redis)
    with tempfile.TemporaryDirectory(prefix="rainbowx-", ignore_cleanup_errors=True) as scratch:
        if not launch.ray:
            yield ThisMachine(launch, Path(scratch))
            return
        from rainbowx.launch.ray.cluster import RayCluster

        with closing(RayCluster(launch.ray, Path(scratch), launch.redis, launch.cluster_runs)) as cluster:
            yield cluster
