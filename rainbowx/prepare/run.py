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

from rainbowx.prepare import copies
from rainbowx.prepare.asked import LIMITS, Asked, Values, flatten, validate, without_limits
from rainbowx.prepare.derive import Derived, Recipe, derive
from rainbowx.prepare.hardware import Hardware
from rainbowx_actors.envs.probe import Probe
from rainbowx_actors.envs.probe import probe as try_out
from rainbowx_actors.envs.source import find_source
from rainbowx_agent.process_state import OwnGenerators
from rainbowx_core import sizing
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import search_folders
from rainbowx_core.messages import Plan
from rainbowx_core.pulse import Pulse
from rainbowx_core.run_folder import FORMAT, Manifest, RunFolder
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec

LIMIT_REASONS = ("steps", "minutes", "until_return")

Survey = Callable[[Settings], Hardware]  # is given the settings that were asked for
Prober = Callable[[Settings, Spec | None], Probe]  # and this also the spec of a run that exists


@dataclass
class Run:
    asked: Values
    derived: Derived
    probe: Probe
    hardware: Hardware
    factory: Callable | None
    started: float  # on the monotonic clock
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    user_folders: list[str] = field(default_factory=lambda: _user_folders())  # the working folder first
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

    def plan(self, name: str, launch: int = 0, folder: str = "") -> Plan:
        """The device is the one that was found, so that a learner which cannot use it fails and says why."""
        tables = self.settings.model_dump(mode="json")
        tables["learner"]["device"] = self.hardware.device.name
        facts = self.probe.spec, self.probe.atari, self.probe.counts_resets, self.derived.recipe.shared_envs
        turns, films = copies.takes_turns(self.settings, self.probe), copies.can_film(self.settings, self.probe)
        return Plan(name, tables, *facts, launch, folder, takes_turns=turns, can_film=films)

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
            self.write_start()
        except RainbowxError:
            self.folder.unclaim()
            raise

    def write_start(self) -> None:
        asked = {key: value for key, value in flatten(self.settings.to_tables()).items() if key in self.asked}
        origins = asked, self.derived.fitted, self.derived.recipe.shared_envs
        self.folder.write_start(self.settings, Manifest(FORMAT, self.id, self.probe.spec, self.user_folders, *origins))


def lasting_path(path: str | os.PathLike[str]) -> Path:
    """Made absolute. A Ray job starts in a copy of its working folder, which Ray deletes afterwards."""
    here = Path.cwd()
    return (Path.home() / "rainbowx" if "working_dir_files" in here.parts else here) / Path(path).expanduser()


def _user_folders() -> list[str]:
    """Where the user's own modules may be: here, and beside the script that is running."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    return list(dict.fromkeys([os.getcwd(), *([str(Path(script).absolute().parent)] if script else [])]))


def _lock(folder: RunFolder) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder.logs / "lock", thread_local=False)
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


def probe_here(settings: Settings, factory: Callable | None, spec: Spec | None, pulse: Pulse | None = None) -> Probe:
    with OwnGenerators():  # the user's code may seed them
        return try_out(find_source(settings.env, factory, pulse), spec)


def _prepare(
    asked: Values,
    survey: Survey,
    factory: Callable | None,
    started: float,
    prober: Prober | None,
    kept: Recipe | None = None,
    spec: Spec | None = None,
) -> Run:
    known = validate((kept.values if kept else {}) | asked, together=False)
    probe, hardware = prober(known, spec) if prober else probe_here(known, factory, spec), survey(known)
    derived = derive(asked, probe, hardware, kept)
    if derived.settings.agent.torso:
        from rainbowx_agent.network import Network

        with OwnGenerators():
            Network(derived.settings, probe.spec)
    return Run(asked, derived, probe, hardware, factory, started)


def new_run(
    asked: Asked,
    survey: Survey,
    factory: Callable | None = None,
    started: float | None = None,
    prober: Prober | None = None,
) -> Run:
    """It has no folder yet."""
    search_folders(os.getcwd())
    run = _prepare(asked.values, survey, factory, time.monotonic() if started is None else started, prober)
    asked.require_effect(run.settings.run.preset)
    return run


def reopen_run(
    folder: RunFolder,
    typed: Values,
    survey: Survey,
    factory: Callable | None,
    started: float,
    prober: Prober | None = None,
) -> Run:
    """What is `typed` joins what was asked before. The caller releases the run's lock."""
    settings, manifest = folder.read_start()
    if typed.get("learner.device") == "cpu" and settings.actor.device != "cpu":  # as on a machine with no GPU
        typed = typed | {"actor.device": "cpu"}
    # A fitted value that was edited in config.toml is kept like any other.
    stored = flatten(settings.to_tables())
    values = {key: value for key, value in stored.items() if (key, value) not in manifest.fitted.items()}
    kept = Recipe(without_limits(values, typed), None if "actor.envs" in values else manifest.shared_envs)
    lock = _lock(folder)
    try:
        search_folders(os.getcwd(), *manifest.import_folders)
        run = _prepare(typed, survey, factory, started, prober, kept, manifest.spec)
        if run.probe.spec != manifest.spec:
            raise RainbowxError(f"The spaces of '{settings.env.id}' differ from those that the run began with.")
        folder.read_checkpoint(warn=lambda text: None)
    except BaseException:
        lock.release()
        raise
    run.asked = without_limits(manifest.asked, typed) | typed
    run.user_folders = list(dict.fromkeys(run.user_folders + manifest.import_folders))
    run.folder, run.id, run.lock = folder, manifest.id, lock
    return run


def require_same_settings(folder: RunFolder, asked: Values) -> None:
    """Refuse to take up a run that is not the one asked for. Its limits and its device may change."""
    stored = flatten(folder.read_start()[0].to_tables())
    wanted = flatten(validate(stored | asked).model_dump(mode="json"))
    for key in sorted(asked.keys() - {*LIMITS, "learner.device"}):
        if wanted[key] != stored.get(key):
            raise RainbowxError(
                f"{folder.path} holds a run whose {key} is {stored.get(key)!r}. Use another folder for a new run."
            )


def finished_summary(folder: RunFolder, typed: Values) -> dict[str, Any] | None:
    """The summary of a run that has reached its limits, unless `typed` changes them."""
    settings = folder.read_start()[0]
    wanted = validate(without_limits(flatten(settings.to_tables()), typed) | typed)
    if not folder.summary.exists() or wanted.run != settings.run:
        return None
    try:
        summary = json.loads(folder.summary.read_bytes())
    except ValueError:
        return None
    return summary if summary["stop_reason"] in LIMIT_REASONS else None
