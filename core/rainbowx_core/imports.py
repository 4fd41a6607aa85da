"""Finding the user's own code by name."""

import importlib
import pkgutil
import sys
from typing import Any

from rainbowx_core.errors import RainbowxError, blame

# The name of a function that no other process can import.
UNNAMED = "<function>"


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


def is_findable(module: str) -> bool:
    """Whether a new process with this one's paths could import it, unlike a script's or a notebook's own code."""
    top = module.partition(".")[0]
    return top != "__main__" and any(finder.find_spec(top, None) for finder in sys.meta_path)


def name_of(function: Any) -> str:
    """`module:name` if another process will find the function by it, and otherwise UNNAMED."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    found = getattr(sys.modules.get(module), name, None) is function
    return f"{module}:{name}" if found and is_findable(module) else UNNAMED
