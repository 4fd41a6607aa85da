"""Output that nobody can receive must not end a run."""

import io
import sys
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:  # a closed pipe or terminal, or a full disk
            return len(data)


def forgive_lost_output() -> None:
    """For a process of our own, whoever prints in it."""
    for name in ("stdout", "stderr"):
        if old := getattr(sys, name):
            old.flush()
            raw: Any = _Forgiving(old.fileno(), "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), old.encoding, old.errors, line_buffering=True))
