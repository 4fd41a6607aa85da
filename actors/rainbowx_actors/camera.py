"""Decides when an episode is filmed. Another process plays it, so no fault in rendering can reach the run."""

import time
from collections.abc import Callable
from typing import Protocol

from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Clip, Event, Watcher, Weights
from rainbowx_core.transport import Channel

UNWATCHED_SHARE, WATCHED_SHARE = 0.01, 0.1  # of the time that filming takes. The last weights count as watched.
USUAL_SECONDS = 3.0  # that a clip takes, until one has been timed


class Filming(Protocol):
    def result(self) -> Clip | None:
        """None while it goes on. Raises RainbowxError if it has failed."""

    def close(self) -> None: ...


class Camera:
    def __init__(self, channel: Channel, film: Callable[[Weights, float], Filming]) -> None:
        """`film` begins a clip of some weights, whose episodes take about so many steps."""
        self.channel = channel
        self.film = film
        self.filming: Filming | None = None
        self.broken = False
        self.since = time.monotonic()  # the last clip began or ended
        self.seconds: float | None = None  # that the last clip took
        self.watcher: Watcher | None = None

    def offer(self, weights: Weights, steps: float) -> None:
        watcher, self.watcher = self.watcher, self.channel.latest(Watcher)
        watched = watcher != self.watcher
        share = WATCHED_SHARE if watched or weights.stamp.final else UNWATCHED_SHARE
        earned = (time.monotonic() - self.since) * share >= (self.seconds or USUAL_SECONDS)
        if (earned or (watched and self.seconds is None)) and not (self.broken or self.filming):
            self.since = time.monotonic()
            try:
                self.filming = self.film(weights, steps)
            except (RainbowxError, OSError) as error:
                self._give_up(error)

    def upkeep(self, pause: float = 0) -> bool:
        """Passes a finished clip on. True, after `pause` seconds, while one is being filmed."""
        try:
            if self.filming and (clip := self.filming.result()):
                self.channel.send(clip)
                self.seconds, self.since = time.monotonic() - self.since, time.monotonic()
                self.close()
        except RainbowxError as error:
            self._give_up(error)
        if self.filming:
            time.sleep(pause)
        return self.filming is not None

    def close(self) -> None:
        if self.filming:
            self.filming.close()
            self.filming = None

    def _give_up(self, error: Exception) -> None:
        self.broken = True
        self.close()
        self.channel.send(Event("no_film", f"No episodes are filmed. {error}", "evaluator"))
