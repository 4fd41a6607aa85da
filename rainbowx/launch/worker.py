"""The process of one role. It reads its WorkerSpec from standard input, and stops when that closes."""

import os
import shutil
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import msgspec

from rainbowx.launch.process import FATAL_STATUS, WorkerSpec
from rainbowx.launch.roles import ROLES, Surroundings, make_role
from rainbowx.transports.embedded import EmbeddedClient
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import search_folders
from rainbowx_core.machine import keep_freed_memory
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.transport import Channel, Transport

ORPHAN_SECONDS = 5  # to save in, once the launcher has died


def _connect(worker_spec: WorkerSpec, scratch: Path) -> Transport:
    if worker_spec.redis is None:
        return EmbeddedClient(scratch / "socket")
    from rainbowx.transports.redis import RedisTransport

    return RedisTransport(worker_spec.redis, worker_spec.run, cache=Path(worker_spec.cache or scratch))


def _work(worker_spec: WorkerSpec, scratch: Path, stopping: threading.Event) -> None:
    factory = None
    if worker_spec.factory and ROLES[worker_spec.identity.role].plays:
        import cloudpickle

        factory = cloudpickle.loads(worker_spec.factory)  # from the launcher, over this process's own pipe
    channel = Channel(_connect(worker_spec, scratch), worker_spec.run)
    folder = RunFolder(worker_spec.folder) if worker_spec.folder else None
    role = make_role(worker_spec.plan, channel, worker_spec.identity, Surroundings(folder, factory))
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())  # until here there was nothing to save
    pulse, beat_at = os.open(scratch / f"{worker_spec.identity.name}.pulse", os.O_CREAT | os.O_WRONLY), 0.0
    while not stopping.is_set():
        if time.monotonic() >= beat_at:
            os.utime(pulse)
            beat_at = time.monotonic() + 0.1
        role.turn(timeout=0.1)
    role.close()
    role.report()


def _stop_with_launcher(scratch: Path, stopping: threading.Event, orphaned: threading.Event) -> None:
    while os.read(0, 1):
        pass
    orphaned.set()
    stopping.set()
    time.sleep(ORPHAN_SECONDS)
    _leave_as_orphan(scratch)


def _leave_as_orphan(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # this worker's own group, with any process that its environment started


def main() -> None:
    scratch = Path(sys.argv[1])
    worker_spec = msgspec.json.decode(sys.stdin.buffer.readline(), type=WorkerSpec)
    stopping, orphaned = threading.Event(), threading.Event()
    threading.Thread(target=_stop_with_launcher, args=(scratch, stopping, orphaned), daemon=True).start()
    keep_freed_memory()
    search_folders(*worker_spec.import_folders)
    status = 0
    try:
        _work(worker_spec, scratch, stopping)
    except Exception as error:
        traceback.print_exc()
        expected = isinstance(error, RainbowxError)
        # An environment may do better next time. A full disk or a diverged network will not.
        status = FATAL_STATUS if expected and not ROLES[worker_spec.identity.role].plays else 1
        if not orphaned.is_set():
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            (scratch / f"{worker_spec.identity.name}.cause").write_text(cause, "utf-8", "replace")
    finally:
        sys.stdout.flush()
        if orphaned.is_set():
            _leave_as_orphan(scratch)
    os._exit(status)  # all is saved, and tearing torch down takes half a second


if __name__ == "__main__":
    main()
