"""One download of the weights for all of a host's workers, through a folder that they share."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import filelock

from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import write_atomically


class SharedDownloads:
    def __init__(self, folder: Path, fetch: Callable[[str], bytes | None], book: Callable[[str], float | None]) -> None:
        """`book` reserves a time to fetch a key, and gives the seconds until then, or None if the server is away."""
        self._folder = folder
        self._fetch = fetch
        self._book = book
        self._given = b""  # the tag of the copy that was last returned

    def get(self, key: str, version: str) -> bytes | None:
        """The host's copy, renewed when its turn has come. An older one than `version` is given to a process once."""
        if not self._folder_is_ours():
            return self._fetch(key)
        with suppress(OSError), filelock.FileLock(self._folder / f"{key}.lock", timeout=0.1, poll_interval=0.005):
            return self._get_locked(key, hashlib.sha256(version.encode()).digest())
        return None  # another process is downloading it

    def _get_locked(self, key: str, tag: bytes) -> bytes | None:
        path, held = self._folder / key, b""
        with suppress(FileNotFoundError), path.open("rb") as file:
            held = file.read(len(tag))
        if held != tag and self._has_turn(key) and (data := self._fetch(key)) is not None:
            with suppress(RainbowxError):  # a full disk costs only the sharing
                write_atomically(path, tag + data, sync=False)
            self._given = tag
            return data
        if held not in (b"", self._given) or held == tag:
            self._given = held
            with path.open("rb") as file:
                file.seek(len(tag))
                return file.read()
        return None

    def _has_turn(self, key: str) -> bool:
        """Hosts download one after another, so that however many there are, blocks still get through."""
        booking = self._folder / f"{key}.turn"
        if not booking.exists():
            wait = self._book(key)
            if wait is not None and wait > 0:
                booking.write_text(str(time.time() + wait))
            return wait is not None and wait <= 0
        if time.time() < float(booking.read_text() or 0):
            return False
        booking.unlink()
        return True

    def _folder_is_ours(self) -> bool:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            return self._folder.lstat().st_uid == os.getuid()
        return False
