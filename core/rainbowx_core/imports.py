"""Finding the user's own code by name."""

import importlib
import pkgutil
import sys
from typing import Any

from rainbowx_core.errors import RainbowxError, blame


def search_folders(*folders: str) -> None:
    """Let imports find modules in `folders`. They go last, so that a stray `random.py` there shadows nothing."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)
    importlib.invalidate_caches()


def import_object(name: str) -> Any:
    """The object that `module:attribute` names."""
    if ":" not in name:
        raise RainbowxError(f"'{name}' must have the form module:name.")
    with blame(f"Importing '{name}'"):
        return pkgutil.resolve_name(name)
