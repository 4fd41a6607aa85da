"""What was chosen for a run, and what sets it apart from others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rainbowx_core.run_folder import RunFolder
from rainbowx_core.settings import KEYS

_OF_THE_MACHINE = ("actor.count", "actor.envs", "learner.threads", "replay.capacity", "replay.min_size")  # unless asked


@dataclass(frozen=True)
class Choices:
    values: dict[str, Any]  # by dotted key, without what has no effect or only followed from the machine
    asked: frozenset[str]

    @classmethod
    def of(cls, tables: dict[str, dict[str, Any]], asked: Sequence[str] = ()) -> Choices:
        named = frozenset(".".join(key.split(".")[:2]) for key in asked)
        flat = {f"{section}.{key}": value for section, table in tables.items() for key, value in table.items()}
        unset = {key: None for key, field in KEYS.items() if field.default is None}
        # Every run is asked for an environment. With no record of that, any of its values may have been chosen.
        fitted = {*_OF_THE_MACHINE} - named if "env.id" in named else set()
        return cls({key: value for key, value in (unset | flat).items() if key not in fitted}, named)

    @classmethod
    def read(cls, folder: RunFolder) -> Choices:
        settings, manifest = folder.read_start()
        return cls.of(settings.to_tables(), list(manifest.asked))


def differences(runs: Sequence[Choices]) -> list[dict[str, Any]]:
    """For each, its values of the settings that differ. What only follows from another difference is left out."""
    telling = {"agent.name", "run.preset"}.union(*(run.asked for run in runs))
    keys = [key for key in KEYS if key in telling and _differs(key, runs)]
    alike: dict[str, list[Choices]] = {}
    for run in runs:
        alike.setdefault(repr([run.values.get(key) for key in keys]), []).append(run)
    # Defaults differ between releases, and the first releases did not record what was asked.
    keys += [key for key in KEYS if key not in keys and any(_differs(key, same) for same in alike.values())]
    return [{key: run.values[key] for key in keys if run.values.get(key) is not None} for run in runs]


def _differs(key: str, runs: Sequence[Choices]) -> bool:
    """A setting that has no effect on a run says nothing of it."""
    values = [run.values.get(key) for run in runs if key in run.values or key in _OF_THE_MACHINE]
    return any(value != values[0] for value in values)
