"""Where the page gets a run's data: from its folder, or from what its coordinator publishes."""

import shlex
import time
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Clip, Message, Phase, Plan, Watcher
from rainbowx_core.metrics import METRICS
from rainbowx_core.run_folder import RunFolder, read_records
from rainbowx_core.transport import Channel
from rainbowx_core.user_metrics import EVALUATION, PREFIXES, prefixed
from rainbowx_dashboard.choices import Choices

HISTORY_POINTS = 600
EVALUATION_POINTS = 5_000
DEAD_SECONDS = 8  # without news, before a run that has not ended counts as dead


class State(Message, frozen=True):
    """A run at one moment. The coordinator writes it every second."""

    name: str
    env: str
    agent: str
    phase: Phase
    stop_reason: str | None
    time: float
    advice: str
    metrics: dict[str, Any]
    roles: list[dict[str, Any]]
    events: list[dict[str, Any]]
    clip: dict[str, float] | None
    device: str = ""  # the learner's
    folder: str = ""  # quoted for a shell
    bottleneck: str = ""  # that the advice is for
    troubles: tuple[str, ...] = ()
    no_film: str = ""  # why no episode can come
    eval_can_film: bool = True  # whether `rainbowx eval --video` could make one afterwards


class History(Message, frozen=True):
    columns: dict[str, list[float | None]]


def read_state(folder: RunFolder) -> State | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(folder.state.read_bytes(), type=State)
    return None


def read_history(folder: RunFolder) -> dict[str, list[float | None]]:
    """By name: an even sample of the run's metrics, and then its evaluations, each at the step of its weights."""
    rows = [
        {name: value for name, value in row.items() if name != "eval_return" and not name.startswith(EVALUATION)}
        for row in read_records(folder.metrics, most=HISTORY_POINTS)
    ]
    for row in read_records(folder.evaluations, most=EVALUATION_POINTS):
        when = {name: row[name] for name in ("env_steps", "wall_seconds")}
        rows.append(when | {"eval_return": row["mean_return"]} | prefixed(row.get("info", {}), EVALUATION))
    names = dict.fromkeys(name for row in rows for name in row if name in METRICS or name.startswith(PREFIXES))
    return {name: [row.get(name) for row in rows] for name in names}


class RunView(Protocol):
    def state(self) -> State | None: ...

    def silence(self, state: State) -> float:
        """Seconds since the run was last heard from."""

    def is_held(self) -> bool:
        """Whether a process is known to have the run, however silent."""

    def choices(self) -> Choices: ...

    def history(self) -> dict[str, list[float | None]]: ...

    def clip(self) -> bytes | None: ...

    def watch(self) -> None:
        """Tell the run that someone is looking."""


class FolderView:
    def __init__(self, name: str, folder: RunFolder, channel: Channel | None = None) -> None:
        self.name = name
        self.folder = folder
        self.channel = channel
        self._choices, self._written = Choices.of({}), 0

    def state(self) -> State | None:
        """The folder may have been moved since it was written."""
        state = read_state(self.folder)
        return state and msgspec.structs.replace(state, name=self.name, folder=shlex.quote(str(self.folder.path)))

    def is_held(self) -> bool:
        return self.folder.is_locked()

    def choices(self) -> Choices:
        with suppress(OSError, RainbowxError):
            if (written := self.folder.manifest.stat().st_mtime_ns) != self._written:
                self._choices, self._written = Choices.read(self.folder), written
        return self._choices

    def silence(self, state: State) -> float:
        return time.time() - state.time

    def history(self) -> dict[str, list[float | None]]:
        return read_history(self.folder)

    def clip(self) -> bytes | None:
        return self.folder.clip.read_bytes() if self.folder.clip.exists() else None

    def watch(self) -> None:
        if self.channel:
            self.channel.publish(Watcher(time.time()))


class ChannelView:
    """Keeps the last that it saw, for when the run has left the server."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._seen: dict[type[Message], Any] = {}
        self._heard_at = time.time()

    def state(self) -> State | None:
        before, state = self._seen.get(State), self._latest(State)
        if state and state != before:  # by this host's clock, once the run has been seen to move
            self._heard_at = time.time() if before else min(time.time(), state.time)
            if state.phase != "running":
                self._latest(History)
                self._latest(Clip)
        return state

    def silence(self, state: State) -> float:
        return time.time() - self._heard_at

    def is_held(self) -> bool:
        return False

    def choices(self) -> Choices:
        plan = self._latest(Plan)
        return Choices.of(plan.settings if plan else {})

    def history(self) -> dict[str, list[float | None]]:
        history = self._latest(History)
        return history.columns if history else {}

    def clip(self) -> bytes | None:
        clip = self._latest(Clip)
        return clip.gif if clip else None

    def watch(self) -> None:
        if (state := self._seen.get(State)) and state.phase == "running" and self.silence(state) < DEAD_SECONDS:
            self.channel.publish(Watcher(time.time()))

    def _latest(self, kind: type[Message]) -> Any:
        self._seen[kind] = self.channel.latest(kind) or self._seen.get(kind)
        return self._seen[kind]


def condition(view: RunView, state: State) -> str:
    """The run's phase. Without news before its end, it is `silent` if its process lives, and otherwise `dead`."""
    if state.phase not in ("running", "finishing") or view.silence(state) <= DEAD_SECONDS:
        return state.phase
    return "silent" if view.is_held() else "dead"
