"""A run that is ready to launch: its settings checked, its environment tried, its folder locked."""

import json
import os
import re
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from rainbowx.prepare import changes, copies, trial
from rainbowx.prepare.asked import LIMITS, Asked, Values, flatten, validate, without_limits
from rainbowx.prepare.derive import Derived, Recipe, derive
from rainbowx.prepare.hardware import Hardware
from rainbowx_actors.envs.probe import Probe
from rainbowx_actors.envs.source import Factories
from rainbowx_agent.process_state import OwnGenerators
from rainbowx_core import sizing
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import search_folders
from rainbowx_core.messages import Ledger, Plan
from rainbowx_core.run_folder import FORMAT, Manifest, RunFolder
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec

LIMIT_REASONS = ("steps", "minutes", "until_return")
REPEATABLE = (*LIMITS, "learner.device", "run.callbacks")  # may differ when the command that began a run is repeated

Survey = Callable[[Settings], Hardware]  # is given the settings that were asked for


@dataclass
class Run:
    asked: Values
    derived: Derived
    probe: Probe
    hardware: Hardware
    started: float  # on the monotonic clock
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    user_folders: list[str] = field(default_factory=lambda: _user_folders())  # the working folder first
    notes: list[str] = field(default_factory=list)  # for the user, on how this launch begins
    first_checkpoint: bytes = b""  # of a warm start
    changed: changes.Changes = field(default_factory=dict)  # by this resume
    ledger: Ledger = field(default_factory=Ledger)
    fingerprints: dict[str, list[str]] = field(default_factory=dict)
    folder: RunFolder = field(init=False)
    lock: filelock.BaseFileLock = field(init=False)

    @property
    def settings(self) -> Settings:
        return self.derived.settings

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def why_no_film(self) -> str:
        return copies.why_no_film(self.settings, self.probe, self.hardware.layout == "serial")

    @property
    def evaluators_card(self) -> str | None:
        """The learner's, if it is to be shared. On a CPU, the scores of large images would lag minutes behind it."""
        device, is_local = self.hardware.device, self.hardware.layout == "processes"
        is_slow = self.probe.spec.has_large_image and self.settings.actor.device == "cpu"
        return device.name if is_local and is_slow and device.shareable else None

    def plan(self, name: str, launch: int = 0, folder: str = "") -> Plan:
        """The device is the one that was found, so that a learner which cannot use it fails and says why."""
        tables = self.settings.model_dump(mode="json")
        tables["learner"]["device"] = self.hardware.device.name
        facts = self.probe.spec, self.probe.atari, self.probe.scored.counts_resets, self.derived.recipe.shared_envs
        turns, films = copies.takes_turns(self.settings, self.probe), not self.why_no_film
        return Plan(name, tables, *facts, launch, folder, takes_turns=turns, can_film=films, ledger=self.ledger)

    def largest_message(self) -> int:
        """Bytes: the weights, or a page of frames with its batches. It imports torch."""
        from rainbowx_agent.network import Network

        with OwnGenerators():
            weights = len(Network(self.settings, self.probe.spec).pack())
        page = sizing.reply_bytes(self.settings, self.probe.spec, self.probe.compressed_frame_bytes)
        return int(1.1 * max(weights, page))

    def create_folder(self, out: str | os.PathLike[str] | None) -> None:
        if out is not None:
            self.folder = RunFolder(lasting_path(out))
            if not self.folder.claim():
                raise RainbowxError(f"{out} is not empty. Choose another folder, or continue it: rainbowx resume {out}")
        else:
            stem = re.sub(r"\W+", "-", re.sub(r"^.*:|^ALE/|-v\d+$", "", self.settings.env.id)).strip("-").lower()
            names = (lasting_path("runs") / (stem + (f"-{number}" if number > 1 else "")) for number in count(1))
            self.folder = next(folder for folder in map(RunFolder, names) if folder.claim())
        try:
            self.lock = _lock(self.folder)
            if self.first_checkpoint:
                self.folder.write_checkpoint(self.first_checkpoint)
            self.write_start()
        except RainbowxError:
            self.folder.unclaim()
            raise

    def write_start(self) -> None:
        asked = {key: value for key, value in flatten(self.settings.to_tables()).items() if key in self.asked}
        origins = asked, self.derived.fitted, self.derived.recipe.shared_envs, self.fingerprints, self.ledger
        self.folder.write_start(self.settings, Manifest(FORMAT, self.id, self.probe.spec, self.user_folders, *origins))

    def reopen_folder(self) -> None:
        self.notes += changes.describe_changes(self.changed) + changes.retire_best(self.folder, self.changed)
        self.write_start()
        self.folder.summary.unlink(missing_ok=True)


def lasting_path(path: str | os.PathLike[str]) -> Path:
    """Made absolute. A Ray job starts in a copy of its working folder, which Ray deletes afterwards."""
    here = Path.cwd()
    return (Path.home() / "rainbowx" if "working_dir_files" in here.parts else here) / Path(path).expanduser()


def _user_folders() -> list[str]:
    """Where the user's own modules may be: here, and beside the script that is running."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    return list(dict.fromkeys([os.getcwd(), *([str(Path(script).absolute().parent)] if script else [])]))


def _lock(folder: RunFolder) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder.lock, thread_local=False)
    try:
        folder.logs.mkdir(exist_ok=True)
        lock.acquire(timeout=1)
    except filelock.Timeout:
        raise RainbowxError(f"{folder.path} is being trained by another process. A run has one learner.") from None
    except OSError as error:
        raise RainbowxError(
            f"Could not write in {folder.path}: {error.strerror}. To train from it, copy it to where you can write."
        ) from error
    return lock


def _prepare(
    asked: Values,
    survey: Survey,
    started: float,
    prober: trial.Prober,
    kept: Recipe | None = None,
    spec: Spec | None = None,
) -> Run:
    known = validate((kept.values if kept else {}) | asked, together=False)
    probe, hardware = trial.try_environments(known, prober, spec), survey(known)
    derived = derive(asked, probe, hardware, kept)
    trial.try_network(derived.settings, probe.spec)
    return Run(asked, derived, probe, hardware, started, fingerprints=trial.fingerprints(probe))


def new_run(asked: Asked, survey: Survey, started: float | None = None, prober: trial.Prober | None = None) -> Run:
    """It has no folder yet."""
    search_folders(os.getcwd())
    started, prober = time.monotonic() if started is None else started, prober or trial.probing_here(Factories())
    if not (source := asked.values.get("run.start_from")):
        run = _prepare(asked.values, survey, started, prober)
        asked.require_effect(run.settings.run.preset)
        return run
    from rainbowx.prepare.warm_start import WarmStart

    warm = WarmStart(lasting_path(source))
    inherited = warm.inherited(asked.values)
    run = _prepare(inherited | asked.values, survey, started, prober)
    asked.require_effect(run.settings.run.preset, inherited)
    folders = list(dict.fromkeys(run.user_folders + warm.import_folders))
    run.asked, run.user_folders, run.notes = asked.values, folders, [warm.note]
    run.first_checkpoint = warm.first_checkpoint(run.settings, run.probe.spec)
    return run


def reopen_run(folder: RunFolder, typed: Values, survey: Survey, started: float, prober: trial.Prober) -> Run:
    """What is `typed` joins what was asked before. The caller releases the run's lock."""
    settings, manifest = folder.read_start()
    if typed.get("learner.device") == "cpu" and settings.actor.device != "cpu":  # as on a machine with no GPU
        typed = typed | {"actor.device": "cpu"}
    # A fitted value that was edited in config.toml is kept like any other.
    stored = flatten(settings.to_tables())
    values = {key: value for key, value in stored.items() if (key, value) not in manifest.fitted.items()}
    kept = Recipe(without_limits(values, typed), None if "actor.envs" in values | typed else manifest.shared_envs)
    changed, lock = changes.find_changes(folder, settings, typed), _lock(folder)
    try:
        search_folders(os.getcwd(), *manifest.import_folders)
        run = _prepare(typed, survey, started, prober, kept, manifest.spec)
        if run.probe.spec != manifest.spec:
            raise RainbowxError(f"The spaces of '{settings.env.id}' differ from those that the run began with.")
        changes.require_same_environments(folder, manifest.fingerprints, run.fingerprints)
        folder.read_checkpoint(warn=lambda text: None)
    except BaseException:
        lock.release()
        raise
    run.asked = without_limits(manifest.asked, typed) | typed
    run.user_folders = list(dict.fromkeys(run.user_folders + manifest.import_folders))
    run.changed, run.ledger = changed, changes.ledger_after(folder, manifest.ledger, changed)
    run.fingerprints |= manifest.fingerprints
    run.folder, run.id, run.lock = folder, manifest.id, lock
    return run


def require_same_settings(folder: RunFolder, asked: Values) -> None:
    """Refuse to take up a run that is not the one asked for. What is REPEATABLE may change."""
    stored = flatten(folder.read_start()[0].to_tables())
    wanted = flatten(validate(stored | asked).model_dump(mode="json"))
    for key in sorted(asked.keys() - {*REPEATABLE}):
        if wanted[key] != stored.get(key):
            raise RainbowxError(
                f"{folder.path} holds a run whose {key} is {stored.get(key)!r}. Use another folder for a new run, "
                f"which can start from this one's weights: --from {folder.path}"
            )


def finished_summary(folder: RunFolder, typed: Values) -> dict[str, Any] | None:
    """The summary of a run that has reached its limits, unless `typed` changes them."""
    settings = folder.read_start()[0]
    wanted = validate(without_limits(flatten(settings.to_tables()), typed) | typed, together=False)
    limits = {key.removeprefix("run.") for key in LIMITS}
    if not folder.summary.exists() or wanted.run.model_dump(include=limits) != settings.run.model_dump(include=limits):
        return None
    try:
        summary = json.loads(folder.summary.read_bytes())
    except ValueError:
        return None
    return summary if summary["stop_reason"] in LIMIT_REASONS else None
