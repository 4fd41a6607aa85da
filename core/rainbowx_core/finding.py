"""Finds the run folders under some paths."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import RunFolder

DEEPEST = 4  # levels of folders below a path


@dataclass
class Found:
    runs: dict[Path, tuple[str, RunFolder]] = field(default_factory=dict)  # by real path, each with a name
    notes: list[str] = field(default_factory=list)  # on what was stepped over


def require_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise RainbowxError(f"{path} does not exist.")


def find_runs(paths: Iterable[Path], known: Container[Path] = ()) -> Found:
    """A run is named by its way from the path, and counts once. Those that are `known` are not checked again."""
    found = Found()

    def search(path: Path, name: str, depth: int) -> list[str] | None:
        """Notes on what is in it, or None if nothing there is even like a run."""
        folder = RunFolder(path)
        try:
            if folder.manifest.exists():
                if (real := path.resolve()) not in known:
                    folder.read_start()
                found.runs.setdefault(real, (name or real.name, folder))
                return []
            inside = sorted(path.iterdir()) if depth < DEEPEST and path.is_dir() else []
            children = [child for child in inside if child.is_dir() and not child.name.startswith(".")]
        except (RainbowxError, OSError) as error:
            return [str(error)]
        results = {child: search(child, str(Path(name, child.name)), depth + 1) for child in children}
        if all(notes is None for notes in results.values()):
            return None
        return [note for child, notes in results.items() for note in _or_stray(notes, child)]

    for path in paths:
        found.notes += _or_stray(search(path, "", 0), path)
    return found


def _or_stray(notes: list[str] | None, path: Path) -> list[str]:
    return [f"{path} holds no run."] if notes is None else notes
