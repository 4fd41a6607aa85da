"""The restart policy and the order of shutdown, for every launcher."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from rainbowx.launch.process import Exit
from rainbowx.launch.roles import ROLES
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Event, Identity
from rainbowx_core.pulse import NOTICE_SECONDS

CRASH_LOOP = 3  # failures in a row, each before it has worked for so long
HEALTHY_SECONDS = 60
# Kills from outside are no fault of a worker's, unless they come as regularly as the kernel's for lack of memory.
KILL_LOOP = 10
BRIEF_SECONDS = 8


class Handle(Protocol):
    def poll(self) -> Exit | None: ...

    def news(self) -> str | None:
        """What it is waiting for, when that is new."""

    def stop(self) -> None: ...

    def kill(self) -> None: ...


@dataclass
class _Worker:
    identity: Identity
    handle: Handle
    started: float
    failures: int = 0
    brief_lives: int = 0


class Supervisor:
    """Keeps some roles running."""

    def __init__(self, start: Callable[[Identity], Handle], tell: Callable[[Event], object]) -> None:
        self.start = start
        self.tell = tell
        self._told: set[str] = set()
        self.workers: list[_Worker] = []

    def add(self, identities: Iterable[Identity]) -> None:
        for identity in identities:
            self.workers.append(_Worker(identity, self.start(identity), time.monotonic()))

    def advance(self) -> None:
        """Start again whatever has died. Raises when that would not help."""
        for worker in self.workers:
            ended = worker.handle.poll()
            if ended is None:
                self._tell_once(worker.handle.news())
                continue
            name = worker.identity.name
            life = time.monotonic() - worker.started
            if ended.worked_seconds >= HEALTHY_SECONDS:
                worker.failures = 0
            worker.failures = worker.failures + 1 if ended.own_fault else 0
            worker.brief_lives = worker.brief_lives + 1 if life < BRIEF_SECONDS else 0
            if ended.fatal or worker.failures >= CRASH_LOOP or worker.brief_lives >= KILL_LOOP:
                self.workers.remove(worker)
                how = "failed" if ended.fatal else f"failed {max(worker.failures, worker.brief_lives)} times in a row"
                raise RainbowxError(f"{name} {how}. {ended.cause}")
            self.tell(Event("restart", f"{name} is restarted. {ended.cause}", worker.identity.role))
            worker.identity = replace(worker.identity, restarts=worker.identity.restarts + 1)
            worker.handle, worker.started = self.start(worker.identity), time.monotonic()

    def stop(self, roles: Iterable[str], meanwhile: Callable[[], object]) -> None:
        """Let these roles save or close, and exit. `meanwhile` is called while waiting. Raises if one cannot save."""
        waiting = [worker for worker in self.workers if worker.identity.role in roles]
        for worker in waiting:
            worker.handle.stop()
        since, problems = time.monotonic(), []
        while waiting:
            for worker in list(waiting):
                role = worker.identity.role
                ended = worker.handle.poll()
                if ended is None and time.monotonic() - since > ROLES[role].stop_seconds:
                    ended = Exit(f"It did not stop within {ROLES[role].stop_seconds} s.")
                if ended:
                    worker.handle.kill()
                    waiting.remove(worker)
                    self.workers.remove(worker)
                    if not ended.clean and not ROLES[role].plays:
                        problems.append(f"{role} could not save. {ended.cause}")
            if time.monotonic() - since > NOTICE_SECONDS and any(ROLES[each.identity.role].plays for each in waiting):
                self._tell_once("Waiting for the environments to close.")
            meanwhile()
            time.sleep(0.01)
        if problems:
            raise RainbowxError(" ".join(problems))

    def kill(self) -> None:
        while self.workers:
            self.workers.pop().handle.kill()

    def _tell_once(self, text: str | None) -> None:
        if text and text not in self._told:
            self._told.add(text)
            self.tell(Event("notice", text))
