"""What a worker process is told to do, and the file in which it says how that goes."""

import mmap
import os
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal

import msgspec

from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Identity, Plan, Weights
from rainbowx_core.pulse import Pulse
from rainbowx_core.spec import Spec


class WorkerSpec(msgspec.Struct, frozen=True, tag=True):
    """A role. This goes over a pipe, because a command line would show the Redis password."""

    run: str
    plan: Plan
    identity: Identity
    redis: str | None = None
    folder: str | None = None  # where the worker can reach the run folder
    import_folders: tuple[str, ...] = ()
    factories: bytes | None = None  # the user's functions that make the environments
    cache: str | None = None  # where a host's workers share weights, if not in their scratch folder
    connection: int | None = None  # without Redis, the descriptor of its socket to the launcher
    evaluators_card: str | None = None  # in place of actor.device

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def settings(self) -> dict[str, Any]:
        return self.plan.settings


class ErrandSpec(msgspec.Struct, frozen=True, tag=True):
    """One piece of work with the user's environment, whose result is left in a file."""

    name: Literal["probe", "film"]
    settings: dict[str, Any]
    spec: Spec | None
    import_folders: tuple[str, ...]
    factories: bytes | None
    scored: bool  # with the environment of evaluation, in place of training's
    weights: Weights | None = None  # to film
    steps: float = 0  # that their episodes take


Job = WorkerSpec | ErrandSpec


class Stage(IntEnum):
    STARTING = 0
    WORKING = 1
    DONE = 2
    FAILED = 3
    FATAL = 4  # starting it again would not help


class Status:
    """Memory that a worker shares with its parent: its pulse, its stage, and why it failed.

    An exit status could have come from the user's code, and a file written at the end could meet a full disk.
    """

    _STAGE, _CAUSE, _SIZE = 8, 9, 8192

    def __init__(self, scratch: Path, name: str, new: bool = False) -> None:
        path = scratch / f"{name}.status"
        try:
            with open(os.open(path, os.O_RDWR | os.O_CREAT), "r+b", buffering=0) as file:
                if new:
                    file.write(bytes(self._SIZE))
                self._memory = mmap.mmap(file.fileno(), self._SIZE)
        except (OSError, ValueError) as error:
            raise RainbowxError(f"Could not write {path}: {error}. TMPDIR names the folder to use.") from error
        self.pulse = Pulse(self._memory)

    @property
    def stage(self) -> Stage:
        return Stage(self._memory[self._STAGE])

    @property
    def cause(self) -> str:
        return self._memory[self._CAUSE :].partition(b"\0")[0].decode("utf-8", "replace")

    def enter(self, stage: Stage, cause: str = "") -> None:
        text = cause.encode("utf-8", "replace")[: self._SIZE - self._CAUSE]
        self._memory[self._CAUSE : self._CAUSE + len(text)] = text
        self._memory[self._STAGE] = stage
