"""The runs that one page shows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from rainbowx_dashboard.choices import differences
from rainbowx_dashboard.live.views import RunView, State, condition


class Board:
    """Views may be added, and notes replaced, while it is served. A run's id is the position of its view."""

    def __init__(self) -> None:
        self.views: list[RunView] = []
        self.notes: list[str] = []  # on what is not shown

    def states(self) -> Iterator[tuple[int, str, State, str]]:
        """Each with its id, a label of its own, and its condition."""
        labels: set[str] = set()
        for number, view in enumerate(list(self.views)):
            if state := view.state():
                label = f"{state.name} ({number + 1})" if state.name in labels else state.name
                labels.add(label)
                yield number, label, state, condition(view, state)

    def describe(self) -> dict[str, Any]:
        by_env: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for number, label, state, now in self.states():
            extra = {"id": number, "name": label, "condition": now, "silence": self.views[number].silence(state)}
            by_env[state.env].append(msgspec.structs.asdict(state) | extra)
        for runs in by_env.values():
            for run, own in zip(runs, differences([self.views[run["id"]].choices() for run in runs]), strict=True):
                run["differences"] = own
        return {"runs": [run for runs in by_env.values() for run in runs], "notes": self.notes}
