"""Writes what happens in a run to its folder."""

import statistics
import time
from collections import deque
from typing import Any

import msgspec
import safetensors.numpy

from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Evaluation, Event
from rainbowx_core.run_folder import RunFolder, read_metadata, read_records, write_atomically
from rainbowx_dashboard.live.tensorboard import EventFile


class Records:
    def __init__(self, folder: RunFolder, protocol: dict[str, Any]) -> None:
        self.folder = folder
        self.protocol = protocol
        self.events = deque(read_records(folder.events)[-200:], maxlen=200)
        self.tensorboard = EventFile(folder.tensorboard)
        try:
            self.best_return: float | None = float(read_metadata(folder.best)["mean_return"])
        except RainbowxError:
            self.best_return = None

    def event(self, event: Event, wall_seconds: float) -> None:
        record = {"time": time.time(), "wall_seconds": round(wall_seconds, 1), "kind": event.kind, "text": event.text}
        self.events.append(record)
        self.folder.append(self.folder.events, record)

    def metrics(self, row: dict[str, Any]) -> None:
        self.folder.append(self.folder.metrics, row)
        self.tensorboard.add(row)

    def evaluation(self, evaluation: Evaluation, wall_seconds: float) -> float:
        """Keeps the weights if they are the best so far, or the ones that confirmed the goal. Returns their score."""
        stamp, mean = evaluation.weights.stamp, statistics.fmean(evaluation.returns)
        facts = {"mean_return": mean, "env_steps": stamp.env_steps, "updates": stamp.updates}
        if self.best_return is None or mean >= self.best_return or evaluation.confirmed:
            tensors = safetensors.numpy.load(evaluation.weights.tensors)
            metadata = {name: str(value) for name, value in facts.items()}
            write_atomically(self.folder.best, safetensors.numpy.save(tensors, metadata))
            self.best_return = mean
        more = {"wall_seconds": wall_seconds, "confirmed": evaluation.confirmed, "protocol": self.protocol}
        self.folder.append(self.folder.evaluations, facts | more | {"returns": evaluation.returns})
        return mean

    def state(self, data: bytes) -> None:
        """Rewritten every second, so it is not worth waiting for the disk."""
        write_atomically(self.folder.state, data, sync=False)

    def summary(self, summary: dict[str, Any]) -> None:
        self.tensorboard.flush()
        write_atomically(self.folder.summary, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
