"""The run's metrics as TensorBoard event files."""

import time
from pathlib import Path
from typing import Any

from rainbowx_core.metrics import METRICS
from rainbowx_core.sink import Row, Sink
from rainbowx_core.user_metrics import EVALUATION, LOSS, TRAINING, Numbers, prefixed

EVERY_SECONDS = 5


class EventFile(Sink):
    name = "TensorBoard"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer: Any = None
        self._due = time.monotonic() + EVERY_SECONDS
        self._row: Row | None = None  # the latest, if it is not written yet
        self._evaluations: list[Row] = []

    def metrics(self, row: Row) -> None:
        self._row = row
        if time.monotonic() >= self._due:
            self._flush()

    def evaluation(self, row: Row) -> None:
        self._evaluations.append(row)

    def finish(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()

    def _flush(self) -> None:
        """Each evaluation is written once, at the step of its weights."""
        for row in self._evaluations:
            self._write(row["env_steps"], {"eval_return": row["mean_return"]} | prefixed(row["info"], EVALUATION))
        if latest := self._row:
            names = (name for name in latest if name in METRICS or name.startswith((TRAINING, LOSS)))
            self._write(latest["env_steps"], {name: latest[name] for name in names if name != "eval_return"})
        if self._writer:
            self._writer.flush()
        self._row, self._evaluations, self._due = None, [], time.monotonic() + EVERY_SECONDS

    def _write(self, step: int, values: Numbers) -> None:
        """Trackers such as Weights & Biases find the files by replacing the writer's class, so it is looked up late."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer import event_file_writer

        self._writer = self._writer or event_file_writer.EventFileWriter(str(self.folder))
        event = Event(wall_time=time.time(), step=step)
        for name, value in values.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._writer.add_event(event)
