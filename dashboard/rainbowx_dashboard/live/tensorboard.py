"""The run's metrics as TensorBoard event files."""

import time
from pathlib import Path
from typing import Any

from rainbowx_core.errors import RainbowxError
from rainbowx_core.metrics import METRICS
from rainbowx_core.sink import Row, Sink

EVERY_SECONDS = 5


class EventFile(Sink):
    name = "TensorBoard"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer: Any = None
        self._due = time.monotonic() + EVERY_SECONDS
        self._unwritten: Row | None = None

    def metrics(self, row: Row) -> None:
        self._unwritten = row
        if time.monotonic() >= self._due:
            self._flush()

    def finish(self) -> None:
        self._flush()

    def _flush(self) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        row, self._unwritten = self._unwritten, None
        if row is None:
            return
        event = Event(wall_time=time.time(), step=row["env_steps"])
        for name in METRICS.keys() & row:
            event.summary.value.add(tag=name, simple_value=row[name])
        try:
            self.folder.mkdir(exist_ok=True)
            self._writer = self._writer or EventsWriter(str(self.folder / "events"))
            self._writer.write_event(event)
            self._writer.flush()
        except OSError as error:
            raise RainbowxError(f"Could not write to {self.folder}: {error.strerror}.") from error
        self._due = time.monotonic() + EVERY_SECONDS
