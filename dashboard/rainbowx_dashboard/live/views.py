"""Where the page gets a run's data: from its folder, or from what its coordinator publishes."""

import time
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from rainbowx_core.messages import Clip, Message, Phase, Watcher
from rainbowx_core.metrics import METRICS
from rainbowx_core.run_folder import RunFolder, read_records
from rainbowx_core.transport import Channel
from rainbowx_core.user_metrics import PREFIXES

HISTORY_POINTS = 600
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


class History(Message, frozen=True):
    columns: dict[str, list[float | None]]


def read_state(folder: RunFolder) -> State | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(folder.state.read_bytes(), type=State)
    return None


def read_history(folder: RunFolder) -> dict[str, list[float | None]]:
    """An even sample of the run's metrics, by name."""
    rows = read_records(folder.metrics, most=HISTORY_POINTS)
    names = dict.fromkeys(name for row in rows for name in row if name in METRICS or name.startswith(PREFIXES))
    return {name: [row.get(name) for row in rows] for name in names}


class RunView(Protocol):
    def state(self) -> State | None: ...

    def silence(self, state: State) -> float:
        """Seconds since the run was last heard from."""

    def history(self) -> dict[str, list[float | None]]: ...

    def clip(self) -> bytes | None: ...

    def watch(self) -> None:
        """Tell the run that someone is looking."""


class FolderView:
    def __init__(self, folder: RunFolder, channel: Channel | None = None) -> None:
        self.folder = folder
        self.channel = channel

    def state(self) -> State | None:
        return read_state(self.folder)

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
    """The run's phase, or `dead` if it fell silent without ending."""
    return "dead" if state.phase in ("running", "finishing") and view.silence(state) > DEAD_SECONDS else state.phase
