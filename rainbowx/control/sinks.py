"""Runs a sink on its own thread, so that a slow or failing one never holds up supervision."""

import queue
import threading
from collections.abc import Callable

from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.sink import Sink

BACKLOG = 600  # calls that wait, from which those that the next second replaces are left out
FINISH_SECONDS = 15  # that the run's end waits for a sink which is not essential


class SinkThread:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._failures: queue.SimpleQueue[RainbowxError] = queue.SimpleQueue()
        self._dropped = False
        self._thread = threading.Thread(target=self._work, name=sink.name, daemon=True)
        self._thread.start()

    def submit(self, call: Callable[[], object], passing: bool = False) -> None:
        """Never blocks. A `passing` call is one that a later one makes up for."""
        if not (self._dropped or (passing and self._calls.qsize() >= BACKLOG)):
            self._calls.put(call)

    def take_failure(self) -> RainbowxError | None:
        return None if self._failures.empty() else self._failures.get()

    def finish(self) -> None:
        """Wait for what has been submitted."""
        self.submit(self.sink.finish)
        self._calls.put(None)
        self._thread.join(None if self.sink.essential else FINISH_SECONDS)

    def _work(self) -> None:
        """An essential sink goes on after a failure, since the summary may still get through."""
        while not self._dropped and (call := self._calls.get()):
            try:
                with blame(self.sink.name):
                    call()
            except RainbowxError as error:
                self._failures.put(error)
                self._dropped = not self.sink.essential
