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

from rainbowx.prepare import asked as configure
from rainbowx.prepare import derive as defaults
from rainbowx.prepare.asked import Values
from rainbowx_actors.envs.probe import Probe
from rainbowx_actors.envs.probe import probe as try_out
from rainbowx_actors.envs.source import Source, find_source, protocol
from rainbowx_core import machine
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import search_folders
from rainbowx_core.run_folder import FORMAT, Manifest, RunFolder
from rainbowx_core.settings import Settings

LIMIT_REASONS = ("steps", "minutes", "until_return")


@dataclass
class Run:
    settings: Settings
    probe: Probe
    protocol: dict[str, Any]
    factory: Callable | None
    started: float  # on the monotonic clock
    asked: Values  # the settings that the user chose
    user_folders: list[str] = field(default_factory=lambda: _user_folders())  # the working folder first
    notes: list[str] = field(default_factory=list)
    folder: RunFolder = field(init=False)
    manifest: Manifest = field(init=False)
    lock: filelock.BaseFileLock = field(init=False)

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def create_folder(self, out: str | os.PathLike[str] | None) -> None:
        if out is not None:
            self.folder = RunFolder(lasting_path(out))
            if not self.folder.claim():
                raise RainbowxError(f"{out} is not empty. Choose another folder, or continue it: rainbowx resume {out}")
        else:
            stem = re.sub(r"\W+", "-", re.sub(r"^.*:|^ALE/|-v\d+$", "", self.settings.env.id)).strip("-").lower()
            names = (lasting_path("runs") / (stem + (f"-{number}" if number > 1 else "")) for number in count(1))
            self.folder = next(folder for folder in map(RunFolder, names) if folder.claim())
        self.lock = _lock(self.folder)
        self.manifest = Manifest(FORMAT, uuid.uuid4().hex, self.probe.spec, self.user_folders)
        self.folder.write_start(self.settings, self.manifest)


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
        lock.acquire(timeout=1)
    except filelock.Timeout:
        raise RainbowxError(f"{folder.path} is being trained by another process. A run has one learner.") from None
    return lock


def _try_environment(settings: Settings, factory: Callable | None) -> tuple[Probe, Source]:
    source = find_source(settings.env, factory)
    return try_out(source), source


def _ready(
    settings: Settings, probe: Probe, source: Source, factory: Callable | None, started: float, asked: Values
) -> Run:
    if settings.agent.torso:
        from rainbowx_agent.network import Network

        Network(settings, probe.spec)
    return Run(settings, probe, protocol(settings, source), factory, started, asked)


def new_run(file: Values, typed: Values, factory: Callable | None, started: float, *, serial: bool, local: bool) -> Run:
    """It has no folder yet."""
    asked = configure.merge(file, typed)
    search_folders(os.getcwd())
    probe, source = _try_environment(configure.validate(asked, together=False), factory)
    settings, notes = defaults.complete(asked, probe, serial=serial, local=local)
    configure.merge(file, typed | {"run.preset": settings.run.preset})  # what has an effect depends on the preset
    run = _ready(settings, probe, source, factory, started, asked)
    run.notes = notes
    return run


def reopen_run(
    path: str | os.PathLike[str], typed: Values, factory: Callable | None, started: float, *, local: bool
) -> Run:
    """Limits in `typed` replace all of the earlier ones."""
    folder = RunFolder(Path(path).expanduser().absolute())
    settings, manifest = folder.read_start()
    folder.logs.mkdir(exist_ok=True)
    lock = _lock(folder)
    try:
        values = configure.flatten(settings.to_tables())
        if any(key in typed for key in configure.LIMITS):
            values = {key: value for key, value in values.items() if key not in configure.LIMITS}
        if typed.get("learner.device") == "cpu":  # as on a machine with no GPU
            values["actor.device"] = "cpu"
        settings = configure.validate(values | typed)
        search_folders(os.getcwd(), *manifest.import_folders)
        probe, source = _try_environment(settings, factory)
        if probe.spec != manifest.spec:
            raise RainbowxError(f"The spaces of '{settings.env.id}' differ from those that the run began with.")
        device = defaults.learner_device(settings, local)
        earlier_cores = max(values["actor.count"] * (not probe.waits), values["learner.threads"])
        if local and ("learner.device" in typed or earlier_cores > machine.cores()):  # it has moved
            shares = defaults.share_cores(settings, probe, device, typed.get("actor.count"), serial=False)
            settings = configure.validate(values | shares | typed)
        defaults.require_fit(settings, probe, device)
        folder.read_checkpoint(warn=lambda text: None)
        run = _ready(settings, probe, source, factory, started, typed)
    except BaseException:
        lock.release()
        raise
    run.user_folders += manifest.import_folders
    run.folder, run.manifest, run.lock = folder, manifest, lock
    return run


def require_same_settings(folder: RunFolder, asked: Values) -> None:
    """Refuse to take up a run that is not the one asked for. Its limits and its device may change."""
    stored = configure.flatten(folder.read_start()[0].to_tables())
    wanted = configure.flatten(configure.validate(stored | asked).model_dump(mode="json"))
    for key in sorted(asked.keys() - {*configure.LIMITS, "learner.device"}):
        if wanted[key] != stored.get(key):
            raise RainbowxError(
                f"{folder.path} holds a run whose {key} is {stored.get(key)!r}. Use another folder for a new run."
            )


def finished_summary(folder: RunFolder, settings: Settings) -> dict[str, Any] | None:
    """The summary of a run that has reached its limits, if they are still those of `settings`."""
    if not folder.summary.exists() or folder.read_start()[0].run != settings.run:
        return None
    try:
        summary = json.loads(folder.summary.read_bytes())
    except ValueError:
        return None
    return summary if summary["stop_reason"] in LIMIT_REASONS else None
