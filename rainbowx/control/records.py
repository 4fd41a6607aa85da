"""Turns what happens in a run into rows and files, and hands them to its sinks."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from rainbowx.control.sinks import SinkThread
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Evaluation, Event, Milestone
from rainbowx_core.run_folder import RunFolder, read_metadata, read_records, write_atomically
from rainbowx_core.sink import Row, Sink
from rainbowx_core.weights_files import labelled


class RunFiles(Sink):
    name = "Writing the run folder"
    essential = True

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    def metrics(self, row: Row) -> None:
        self.folder.append(self.folder.metrics, row)

    def evaluation(self, row: Row) -> None:
        self.folder.append(self.folder.evaluations, row)

    def event(self, row: Row) -> None:
        self.folder.append(self.folder.events, row)


class Records:
    """Only `close` waits for a sink. Their failures surface in `check`."""

    def __init__(self, folder: RunFolder, protocol: Row, network: dict[str, str], sinks: Sequence[Sink]) -> None:
        """`network` is the metadata for files of weights. `sinks` are those besides the run's files."""
        self.network = network
        self.folder = folder
        self.protocol = protocol
        self.events = deque(read_records(folder.events)[-200:], maxlen=200)
        try:
            self.best_return: float | None = float(read_metadata(folder.best)["mean_return"])
        except RainbowxError:
            self.best_return = None
        self._files = SinkThread(RunFiles(folder))
        self._threads = [*map(SinkThread, sinks), self._files]
        self._open = True

    def event(self, event: Event, wall_seconds: float) -> None:
        row = {"time": time.time(), "wall_seconds": round(wall_seconds, 1), "kind": event.kind, "text": event.text}
        self.events.append(row)
        for thread in self._threads:
            thread.submit(partial(thread.sink.event, row))

    def metrics(self, row: Row, last: bool = False) -> None:
        for thread in self._threads:
            thread.submit(partial(thread.sink.metrics, row), passing=not last)

    def evaluation(self, evaluation: Evaluation, wall_seconds: float) -> Row:
        """Keeps the weights if they are the best so far, or the ones that confirmed the goal."""
        stamp, mean = evaluation.weights.stamp, statistics.fmean(evaluation.returns)
        facts = {"mean_return": mean, "env_steps": stamp.env_steps, "updates": stamp.updates}
        if self.best_return is None or mean >= self.best_return or evaluation.confirmed:
            self.write(self.folder.best, labelled(evaluation.weights, self.network, mean_return=mean))
            self.best_return = mean
        more = {"wall_seconds": wall_seconds, "confirmed": evaluation.confirmed, "protocol": self.protocol}
        row = facts | more | {"returns": evaluation.returns, "cut_short": evaluation.cut_short, "info": evaluation.info}
        for thread in self._threads:
            thread.submit(partial(thread.sink.evaluation, row))
        return row

    def milestone(self, milestone: Milestone) -> None:
        self._files.submit(partial(self._keep, milestone))

    def once_written(self, call: Callable[[], object]) -> None:
        """`call` must not block."""
        self._files.submit(call)

    def write(self, path: Path, data: bytes, passing: bool = False) -> None:
        """A `passing` file is rewritten every second, so it is not worth waiting for the disk."""
        self._files.submit(partial(write_atomically, path, data, sync=not passing), passing)

    def summary(self, summary: Row) -> None:
        self.write(self.folder.summary, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")

    def check(self, wall_seconds: float) -> None:
        """Raises the failure of an essential sink, and records that of any other."""
        for thread in self._threads:
            if error := thread.take_failure():
                if thread.sink.essential:
                    raise error
                self.event(Event("warning", f"{error} The run goes on without {thread.sink.name}."), wall_seconds)

    def close(self) -> None:
        """The files come first, so that nothing else can keep them from being written."""
        if self._open:
            self._open = False
            for thread in reversed(self._threads):
                thread.finish()

    def _keep(self, milestone: Milestone) -> None:
        """A learner that has gone back to a checkpoint passes some steps again. The first weights for them stay."""
        path = self.folder.weights_at(milestone.step)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, labelled(milestone.weights, self.network))
