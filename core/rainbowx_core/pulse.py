"""How a process shows which call into the user's environment it is in, and how that call is judged from outside."""

import time
from enum import IntEnum
from typing import Any

LEAST_SECONDS = 10  # for a constructor and for our own code, whatever actor.stall_seconds is
START_SECONDS = 60  # for imports, on top of actor.stall_seconds
HURRIED_SECONDS = 10  # for a call that is in the way of an ending
LONGEST_GAP = 0.5  # between two looks. Over a longer one the watcher was held up, and perhaps the process with it.
NOTICE_SECONDS = 3  # of one call, before the user is told


class Call(IntEnum):
    IMPORT = 0
    NONE = 1
    MAKE = 2
    RESET = 3
    STEP = 4
    RENDER = 5
    CLOSE = 6

    def __str__(self) -> str:
        name = {Call.IMPORT: "import", Call.MAKE: "constructor"}.get(self, f"{self.name.lower()}()")
        return f"the environment's {name}"


class Stopped(BaseException):
    """Leaves a role's work between two calls into the environment. No handler of the user's should catch it."""


class Pulse:
    """One number that changes with each call. With shared `memory`, another process can read it."""

    def __init__(self, memory: Any = None) -> None:
        self._cell = memoryview(bytearray(8) if memory is None else memory)[:8].cast("Q")
        self._beats = 0
        self.stopping = False

    @property
    def value(self) -> int:
        return self._cell[0]

    @property
    def call(self) -> Call:
        return Call(self.value % 8)

    def beat(self, call: Call = Call.NONE) -> None:
        """Before each call, and without an argument after the last. Once `stopping`, only closing may begin."""
        if self.stopping and call not in (Call.NONE, Call.CLOSE):
            raise Stopped
        self._beats += 8
        self._cell[0] = self._beats + call


class Watchdog:
    """Times the call that a pulse shows. Time in which nobody looked does not count."""

    def __init__(self, pulse: Pulse, stall_seconds: float) -> None:
        self.pulse = pulse
        self.stall_seconds = stall_seconds
        self.seconds = 0.0  # in the present call
        self._seen, self._looked_at = pulse.value, time.monotonic()
        self._told = {Call.NONE}

    def look(self, stopping: bool = False) -> str | None:
        """What has hung, if anything has."""
        now, value, call = time.monotonic(), self.pulse.value, self.pulse.call
        self.seconds = self.seconds + min(now - self._looked_at, LONGEST_GAP) if value == self._seen else 0
        self._seen, self._looked_at = value, now
        limit = self.stall_seconds
        if stopping and call not in (Call.MAKE, Call.CLOSE):
            limit = HURRIED_SECONDS
        elif call == Call.IMPORT:
            limit += START_SECONDS
        elif call in (Call.NONE, Call.MAKE, Call.CLOSE):
            limit = max(limit, LEAST_SECONDS)
        if self.seconds <= limit:
            return None
        if call == Call.NONE:
            return f"It did not respond for {limit:g} s."
        return f"{str(call).capitalize()} hung for {limit:g} s. If it is only slow, raise actor.stall_seconds."

    def news(self) -> str | None:
        """What the user should know is being waited for. Each kind of call is told once."""
        call = self.pulse.call
        if call in self._told or self.seconds < NOTICE_SECONDS * (10 if call == Call.IMPORT else 1):
            return None
        self._told.add(call)
        return f"Waiting for {call}."
