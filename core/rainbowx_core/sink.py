"""Where a run's metrics, evaluations and events go."""

from typing import Any

Row = dict[str, Any]


class Sink:
    """Each sink is called on a thread of its own, in order. It must not change the rows, which others share."""

    name: str  # as in "TensorBoard"
    essential = False  # its failure ends the run. Any other sink is dropped, with a warning.

    def metrics(self, row: Row) -> None:
        """A row of metrics.jsonl. A sink that is far behind misses some."""

    def evaluation(self, row: Row) -> None:
        """A row of evaluations.jsonl."""

    def event(self, row: Row) -> None:
        """A row of events.jsonl."""

    def finish(self) -> None:
        """Nothing more will come."""
