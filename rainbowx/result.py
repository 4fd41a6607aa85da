"""What training returns."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rainbowx.policy import Policy

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    """How a run ended. It can stand for its folder wherever a path is expected."""

    path: Path
    summary: dict[str, Any]  # as in summary.json

    def __getattr__(self, name: str) -> Any:
        """The summary's entries, as in `result.env_steps`."""
        if name not in self.__dict__.get("summary", ()):
            raise AttributeError(name)
        return self.summary[name]

    def __fspath__(self) -> str:
        return str(self.path)

    def policy(self) -> Policy:
        from rainbowx.policy import load

        return load(self.path)
