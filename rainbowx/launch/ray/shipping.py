"""Packs the user's own modules, for nodes that do not have them."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

from rainbowx_core.errors import RainbowxError

MAX_BYTES = 100_000_000


def pack_user_modules(folders: Sequence[str], modules: dict[str, str]) -> bytes:
    """A zip of each module or package that has been imported from `folders`. A package goes with its data files."""
    files: dict[str, Path] = {}
    for name, origin in modules.items():
        top = name.partition(".")[0]
        for folder in map(Path, folders if not top.startswith(("rainbowx", "__main__")) else ()):
            if Path(origin).is_relative_to(folder / top) and f"{top}/" not in files:
                files[f"{top}/"] = folder / top
                inside = (path for path in (folder / top).rglob("*") if path.is_file() and path.suffix != ".pyc")
                files |= {str(path.relative_to(folder)): path for path in inside}
            elif Path(origin).parent == folder:
                files[Path(origin).name] = Path(origin)
    if sum(path.stat().st_size for path in files.values()) > MAX_BYTES:
        raise RainbowxError(f"Your modules take over {MAX_BYTES // 10**6} MB. Install them on every node instead.")
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file:
        for name, path in files.items():
            file.write(path, name)
    return archive.getvalue()
