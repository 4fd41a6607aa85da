"""A private Redis server for one run."""

import ctypes
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from rainbowx.transports.redis import Unreachable, require_reachable
from rainbowx_core.errors import RainbowxError

_PR_SET_PDEATHSIG = 1


def find_program() -> str:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise RainbowxError(
            "--ray needs Redis, and there is no redis-server on the PATH. Install one (apt install redis-server, "
            "or conda install -c conda-forge redis-server), or name a running one with --redis URL."
        )
    return program


class RedisServer:
    """It has a random password, keeps nothing on disk, and dies with this process."""

    def __init__(self, host: str, scratch: Path) -> None:
        with socket.create_server((host, 0)) as placeholder:
            port = placeholder.getsockname()[1]
        password = secrets.token_hex(24)
        self.url = f"redis://:{password}@{host}:{port}"
        self._log = scratch / "redis.log"
        self._config = scratch / "redis.conf"  # a command line would show the password
        self._config.write_text(f'bind {host}\nport {port}\nrequirepass {password}\nsave ""\nappendonly no\n')
        self._start()

    def revive(self) -> bool:
        """Start it again if it has died, and say so."""
        died = self.process.poll() is not None
        if died:
            self._start()
        return died

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def _start(self) -> None:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [find_program(), str(self._config)],
                cwd=self._config.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
            )
        deadline = time.monotonic() + 10
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return require_reachable(self.url)
            except Unreachable:
                time.sleep(0.02)
        self.close()
        raise RainbowxError(f"redis-server did not start: {self._log.read_text()[-400:]}")
