"""Trying the user's environment, and filming it, in a process that ends afterwards.

So neither can hang or crash its caller, and whatever the environment holds, such as a licence, is free again.
"""

import sys
import tempfile
import time
from pathlib import Path

import msgspec

from rainbowx.launch.jobs import ErrandSpec
from rainbowx.launch.process import WorkerProcess
from rainbowx_core.errors import RainbowxError

RESULT = "result"
CLOSING_SECONDS = 15  # that an errand which is no longer wanted has to close its environment


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="rainbowx-", ignore_cleanup_errors=True)
    except OSError as error:
        raise RainbowxError(f"Could not make a temporary folder: {error.strerror}. TMPDIR names where.") from error


def module_files() -> dict[str, str]:
    """Of all that this process has imported, by name."""
    origins = {
        name: getattr(getattr(module, "__spec__", None), "origin", None) for name, module in sys.modules.copy().items()
    }
    return {name: origin for name, origin in origins.items() if isinstance(origin, str)}


class Errand[T]:
    def __init__(self, spec: ErrandSpec, kind: type[T]) -> None:
        self._kind = kind
        self._scratch = scratch_folder()
        self.process = WorkerProcess(spec, Path(self._scratch.name), log=None)

    def result(self) -> T | None:
        """None while it goes on."""
        if (ended := self.process.poll()) is None:
            return None
        path = Path(self._scratch.name, RESULT)
        if not path.exists():
            raise RainbowxError(ended.cause)
        return msgspec.msgpack.decode(path.read_bytes(), type=self._kind)

    def close(self) -> None:
        self.process.stop()
        deadline = time.monotonic() + CLOSING_SECONDS
        try:
            while self.process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            self.process.kill()
            self._scratch.cleanup()
