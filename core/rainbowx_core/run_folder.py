"""The files of a run."""

import fcntl
import json
import os
import shutil
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pydantic
import safetensors
import tomli_w

from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Ledger
from rainbowx_core.settings import Settings, first_problem
from rainbowx_core.spec import Spec

FORMAT = 6
LABELS = "labels.json"  # beside a study's run folders


class Manifest(msgspec.Struct, frozen=True):
    format: int
    id: str
    spec: Spec
    import_folders: list[str]  # where the user's own modules were found
    asked: dict[str, Any]  # the settings that the user chose, by dotted key
    fitted: dict[str, int]  # those that followed from the hardware of the last launch
    shared_envs: int | None  # the environments that the actors divide between them, if they do
    fingerprints: dict[str, list[str]] = {}  # of environments that have no name, by the key that would hold it
    ledger: Ledger = Ledger()


# What a config.toml of format 1 means where it is silent, and today's default is another.
_IMPLIED_BY_FORMAT_1: dict[str, dict[str, Any]] = {
    "env": {"statistics": "moments"},
    "agent": {"unbiased_mean": False, "value_scale": "linear"},
}


def _from_format_1(manifest: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """It did not record what was asked. So all of its settings are kept, but for more threads than one."""
    threads = settings.learner.threads
    return manifest | {"asked": {}, "fitted": {"learner.threads": threads} if threads > 1 else {}, "shared_envs": None}


def write_atomically(path: Path, data: bytes, old: Path | None = None, sync: bool = True) -> None:
    """After a crash or on a full disk, the old content is whole or the new is. With `old`, the former moves there."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        if old and path.exists():
            path.replace(old)
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise RainbowxError(f"Could not write {path}: {error.strerror}. Any earlier version is intact.") from error


def read_metadata(path: Path) -> dict[str, str]:
    """Of a safetensors file. This also checks that the file has its full length."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except (OSError, safetensors.SafetensorError) as error:
        raise RainbowxError(f"{path} is damaged ({error})") from error


def read_records(path: Path, most: int | None = None) -> list[dict[str, Any]]:
    """The objects of a JSON Lines file, without any that a crash cut short.

    With `most`, about that many, evenly spread and ending with the last, at a cost that ignores the file's length.
    """
    size = path.stat().st_size if path.exists() else 0
    if not size:
        return []
    with path.open("rb") as file:
        longest = 4096
        if most is None or size <= most * longest:
            lines = file.readlines()
        else:
            lines = [file.readline()]
            for position in range(size // most, size - 2 * longest, size // most):
                file.seek(position)
                file.readline()
                lines.append(file.readline())
            file.seek(size - longest)
            lines += file.readlines()[-2:]
    records = []
    for line in lines:
        with suppress(msgspec.DecodeError):
            records.append(msgspec.json.decode(line, type=dict))
    return records[:: -max(1, len(records) // most)][::-1] if most else records


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config = self.path / "config.toml"
        self.manifest = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.evaluations = self.path / "evaluations.jsonl"
        self.summary = self.path / "summary.json"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.previous_checkpoint = self.path / "checkpoint.previous.safetensors"
        self.replay = self.path / "replay"
        self.events = self.path / "events.jsonl"
        self.state = self.path / "state.json"
        self.clip = self.path / "episode.gif"
        self.tensorboard = self.path / "tensorboard"
        self.best = self.path / "best.safetensors"
        self.weights = self.path / "weights"
        self.calls = self.path / "calls.jsonl"
        self.logs = self.path / "logs"
        self.lock = self.logs / "lock"  # held by the process that trains it

    def claim(self) -> bool:
        """Take the folder if it is new or empty. Of two runs that try at once, one succeeds."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if any(self.path.iterdir()):
                return False
            self.logs.mkdir()
        except FileExistsError:
            return False
        except OSError as error:
            raise RainbowxError(f"Could not create {self.path}: {error.strerror}.") from error
        return True

    def unclaim(self) -> None:
        """Leave it empty again, when the run could not begin."""
        shutil.rmtree(self.logs, ignore_errors=True)
        self.config.unlink(missing_ok=True)
        self.checkpoint.unlink(missing_ok=True)

    def is_locked(self) -> bool:
        """It only looks, and so works where nothing can be written."""
        try:
            with self.lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def last_metrics(self) -> dict[str, Any]:
        """Empty before the first row."""
        return (read_records(self.metrics, most=2) or [{}])[-1]

    def weights_at(self, step: int) -> Path:
        return self.weights / f"{step}.safetensors"

    def kept_steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self.weights.glob("*.safetensors") if path.stem.isdecimal())

    def write_start(self, settings: Settings, manifest: Manifest) -> None:
        write_atomically(self.config, tomli_w.dumps(settings.to_tables()).encode())
        write_atomically(self.manifest, msgspec.json.format(msgspec.json.encode(manifest)))

    def read_start(self) -> tuple[Settings, Manifest]:
        if not self.manifest.is_file():
            raise RainbowxError(f"{self.path} is not a run folder: it has no {self.manifest.name}.")
        try:
            data = json.loads(self.manifest.read_bytes())
            if data["format"] > FORMAT:
                raise RainbowxError(f"{self.path} has format {data['format']}, from a newer rainbowx than this one.")
            tables = tomllib.loads(self.config.read_text("utf-8-sig"))
            for section, values in _IMPLIED_BY_FORMAT_1.items() if data["format"] == 1 else ():
                tables[section] = values | tables.get(section, {})
            settings = Settings.model_validate(tables)
            return settings, msgspec.convert(_from_format_1(data, settings) if data["format"] == 1 else data, Manifest)
        except pydantic.ValidationError as error:  # it may have been edited
            raise RainbowxError(f"Bad settings in {self.config}: {first_problem(error)}.") from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise RainbowxError(f"{self.path} is damaged: {error}") from error

    def write_checkpoint(self, data: bytes) -> None:
        """The one before is kept too, unless it is damaged and would displace a whole one."""
        try:
            read_metadata(self.checkpoint)
        except RainbowxError:
            write_atomically(self.checkpoint, data)
        else:
            write_atomically(self.checkpoint, data, old=self.previous_checkpoint)

    def read_checkpoint(self, warn: Callable[[str], object]) -> bytes:
        """The newest whole checkpoint, or nothing if none was ever written."""
        problems = []
        for path in filter(Path.exists, (self.checkpoint, self.previous_checkpoint)):
            try:
                read_metadata(path)
            except RainbowxError as error:
                problems.append(str(error))
                continue
            for problem in problems:
                warn(f"{problem}. Using {path.name} instead.")
            return path.read_bytes()
        if problems:
            raise RainbowxError(f"No checkpoint is whole. {'. '.join(problems)}.")
        return b""

    @staticmethod
    def append(path: Path, record: Mapping[str, Any]) -> None:
        try:
            with path.open("a+b") as file:
                file.seek(max(0, file.tell() - 1))
                torn = file.read() not in (b"", b"\n")
                file.write(b"\n" * torn + msgspec.json.encode(record) + b"\n")
        except OSError as error:
            raise RainbowxError(f"Could not write {path}: {error.strerror}.") from error


def read_labels(study: Path) -> dict[str, str]:
    """What a study calls each of its runs, by the name of the run's folder."""
    try:
        return msgspec.json.decode((study / LABELS).read_bytes(), type=dict[str, str])
    except FileNotFoundError, msgspec.DecodeError:
        return {}
