"""Turns Ctrl-C and SIGTERM into a request to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rainbowx_core.pulse import Pulse

INSIST_SECONDS = 5  # a Ctrl-C this long after the first is obeyed at once; sooner ones may be echoes


class Interrupts:
    def __init__(self, pulse: Pulse | None = None) -> None:
        """`pulse` is that of any environments in this process."""
        self.pulse = pulse
        self.count = 0
        self._first_at = 0.0

    @contextmanager
    def caught(self) -> Iterator[Interrupts]:
        numbers = []
        if threading.current_thread() is threading.main_thread():
            under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            numbers = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: object) -> None:
        if not self.count:
            self._first_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > INSIST_SECONDS:
            raise KeyboardInterrupt
        self.count += 1
        if self.pulse:
            self.pulse.stopping = True
