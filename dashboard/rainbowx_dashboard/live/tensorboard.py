"""The run's metrics as TensorBoard event files."""

import socket
import time
from pathlib import Path

from rainbowx_core.errors import RainbowxError
from rainbowx_core.metrics import METRICS
from rainbowx_core.sink import Row, Sink

EVERY_SECONDS = 5


class EventFile(Sink):
    name = "TensorBoard"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
        self._due = time.monotonic() + EVERY_SECONDS
        self._unwritten: Row | None = None

    def metrics(self, row: Row) -> None:
        self._unwritten = row
        if time.monotonic() >= self._due:
            self._flush()

    def finish(self) -> None:
        self._flush()

    def _flush(self) -> None:
        # TensorBoard's whole writer would import TensorFlow where that is installed, and others import torch.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        row, self._unwritten = self._unwritten, None
        if row is None:
            return
        event = Event(wall_time=time.time(), step=row["env_steps"])
        for name in METRICS.keys() & row:
            event.summary.value.add(tag=name, simple_value=row[name])
        try:
            self.folder.mkdir(exist_ok=True)
            with self.path.open("ab") as file:
                header = [] if file.tell() else [Event(wall_time=event.wall_time, file_version="brain.Event:2")]
                for record in (*header, event):
                    RecordWriter(file).write(record.SerializeToString())
        except OSError as error:
            raise RainbowxError(f"Could not write to {self.folder}: {error.strerror}.") from error
        self._due = time.monotonic() + EVERY_SECONDS
