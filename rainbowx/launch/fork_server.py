"""Imports torch once, in a process from which the workers of one host are forked. They then start at once.

The server runs none of the user's code, starts no thread and never touches a GPU, so a fork is as clean as a new
process. multiprocessing's own server would import the user's script again. This module must stay quick to import.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

PYTHON = (sys.executable, "-P", "-u", "-m")
PRELOADED = ("rainbowx.launch.worker", "rainbowx_learner.learner", "rainbowx_actors.turns")
REAP_SECONDS = 0.01
_NUMBER = struct.Struct("i")  # a worker's pid, and later its exit status


def worker_variables() -> dict[str, str]:
    """Every library gets one thread. The learner asks torch for more."""
    threads = dict.fromkeys((f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")), "1")
    return {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "GOMP_SPINCOUNT": "3000", **os.environ, **threads}


class Forked:
    """A worker, with those of Popen's methods that are needed. It outlives the server, should that be killed."""

    def __init__(self, news: socket.socket) -> None:
        self._news = news
        self.pid = 0  # until it has been forked
        self.returncode: int | None = None

    def poll(self) -> int | None:
        while self.returncode is None:
            try:
                number = self._news.recv(_NUMBER.size, socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            if not number:
                if self.pid and _is_alive(self.pid):
                    break
                self._end(-signal.SIGKILL)
            elif self.pid:
                self._end(*_NUMBER.unpack(number))
            else:
                [self.pid] = _NUMBER.unpack(number)
        return self.returncode

    def send_signal(self, number: int) -> None:
        """Any signal ends a worker that is still waiting to be forked."""
        if self.poll() is None and not self.pid:
            self._news.shutdown(socket.SHUT_RD)  # from now on it cannot announce itself, and so leaves
            self.poll()
            self.returncode = None if self.pid else -number
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self) -> None:
        while self.poll() is None:
            time.sleep(0.002)

    def _end(self, returncode: int) -> None:
        self.returncode = returncode
        self._news.close()


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class ForkServer:
    """The launcher's end."""

    available = sys.platform == "linux"  # macOS's own libraries do not survive a fork

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen, socket.socket] | None = None

    def start(self) -> None:
        """The earlier this is called, the more of the import is done by the time that a worker is needed."""
        if not self.available or (self._running and self._running[0].poll() is None):
            return
        self.close()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, open(os.devnull, "wb") as nowhere:
            server = subprocess.Popen(
                [*PYTHON, __name__],
                stdin=theirs.fileno(),
                stdout=nowhere,
                stderr=nowhere,
                env=worker_variables(),
                start_new_session=True,
            )
        self._running = server, ours

    def fork(self, scratch: Path, name: str, descriptors: list[int]) -> Forked:
        """`descriptors` become the worker's standard input, output and error, and then its connection if it has one."""
        self.start()
        assert self._running
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, suppress(ConnectionError):  # a server that has just been killed looks like a worker that has
            request = json.dumps([str(scratch), name]).encode()
            socket.send_fds(self._running[1], [request], [theirs.fileno(), *descriptors])
        return Forked(ours)

    def close(self) -> None:
        if self._running:
            (server, requests), self._running = self._running, None
            requests.close()
            server.kill()
            server.wait()


def _serve() -> None:
    requests, workers = socket.socket(fileno=0), dict[int, socket.socket]()
    while True:
        if select.select([requests], [], [], REAP_SECONDS if workers else None)[0]:
            request, descriptors, _, _ = socket.recv_fds(requests, 2**16, 8)
            if not request:
                os._exit(0)
            news = socket.socket(fileno=descriptors.pop(0))
            if not (pid := os.fork()):
                requests.detach()
                for other in workers.values():
                    other.close()
                return _become_worker(news, descriptors, *json.loads(request))
            workers[pid] = news
            for descriptor in descriptors:
                os.close(descriptor)
        while workers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with workers.pop(ended[0]) as news, suppress(OSError):
                news.send(_NUMBER.pack(os.waitstatus_to_exitcode(ended[1])))


def _become_worker(news: socket.socket, descriptors: list[int], scratch: str, name: str) -> None:
    os.setsid()
    with news:
        news.send(_NUMBER.pack(os.getpid()))  # fails if the launcher no longer wants it
    for standard, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    with suppress(OSError):
        Path("/proc/self/comm").write_text(name)  # for top and ps
    import numpy as np

    from rainbowx.launch import worker
    from rainbowx_agent.process_state import seed_globals

    seed_globals(np.random.default_rng())  # or each would draw the same numbers as it imports the user's module
    worker.main(scratch, name, *descriptors[3:])


if __name__ == "__main__":
    gc.disable()  # imports leave little garbage, and looking for it takes a fifth of their time
    for module in PRELOADED:
        with suppress(Exception):  # a worker then fails in the same way, and says why
            importlib.import_module(module)
    gc.freeze()  # so that the workers go on sharing these pages
    gc.enable()
    _serve()
