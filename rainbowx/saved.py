"""Finds and reads weights: in a run folder, or in one file."""

import os
import sys
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from torch import Tensor

from rainbowx_agent.weights import decode, evaluated_part
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import search_folders
from rainbowx_core.run_folder import RunFolder, read_metadata
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec
from rainbowx_core.weights_files import read_network

Which = str | int  # "best", "latest" or a step


@dataclass(frozen=True)
class Saved:
    settings: Settings
    spec: Spec
    tensors: dict[str, Tensor]  # of the network that acts
    origin: dict[str, Any]  # which weights these are, and from when in the run


def read_saved(place: str | os.PathLike[str], which: Which = "best") -> Saved:
    """The user's modules can be imported afterwards."""
    path = Path(place).expanduser()
    search_folders(os.getcwd())
    if path.is_file():
        if which != "best":
            raise RainbowxError(f"{path} is one file of weights, so there are no others to choose from.")
        if (network := read_network(path)) is None:
            raise RainbowxError(
                f"{path} does not describe its network, as files from rainbowx 0.4 on do. Load its run folder."
            )
        return _unpack(*network, path.read_bytes(), read_metadata(path), path.name)
    run = RunFolder(path)
    settings, manifest = run.read_start()
    search_folders(*manifest.import_folders)
    if which == "best" and run.best.exists():
        try:
            facts = read_metadata(run.best)
        except RainbowxError as error:
            raise RainbowxError(f"{error}. The latest weights may be whole: ask for those.") from error
        return _unpack(settings, manifest.spec, run.best.read_bytes(), facts, "best")
    if which in ("best", "latest"):
        if not (data := run.read_checkpoint(warn=lambda text: print(text, file=sys.stderr))):
            raise RainbowxError(f"{run.path} has no weights yet.")
        return _unpack(settings, manifest.spec, data, {}, "latest")
    file = _kept_file(run, which)
    return _unpack(settings, manifest.spec, file.read_bytes(), read_metadata(file), int(file.stem))


def _kept_file(run: RunFolder, step: Any) -> Path:
    try:
        number = float(step) if isinstance(step, str | float | Integral) and not isinstance(step, bool) else 0.5
    except ValueError:
        number = 0.5
    if not number.is_integer():
        raise RainbowxError(f"The weights are 'best', 'latest' or a step, not '{step}'.")
    steps = run.kept_steps()
    if number in steps:
        return run.weights_at(int(number))
    if not steps:
        raise RainbowxError(f"{run.path} has kept no weights by step. checkpoint.keep_every_steps does that.")
    nearest = sorted(sorted(steps, key=lambda kept: abs(kept - number))[:5])
    raise RainbowxError(f"{run.path} has no weights for step {step}. The nearest are {', '.join(map(str, nearest))}.")


def _unpack(settings: Settings, spec: Spec, data: bytes, facts: dict[str, Any], label: str | int) -> Saved:
    tensors = decode(data, settings.agent)
    if "updates" in tensors:  # a checkpoint
        facts, tensors = tensors, evaluated_part(tensors)
    origin = {"weights": label} | {key: int(facts[key]) for key in ("env_steps", "updates")}
    return Saved(settings, spec, tensors, origin)
