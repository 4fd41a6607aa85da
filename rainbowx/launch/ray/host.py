"""A worker on a Ray cluster: a Ray actor that holds the resources and runs the usual worker process."""

import io
import os
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import ray
from msgspec.structs import replace

from rainbowx.launch.process import Exit, WorkerProcess, WorkerSpec

LOG_BYTES = 2**18  # of a worker's output that are brought back to the run folder


class RoleHost:
    """If this dies, the worker's standard input closes and it stops."""

    def __init__(self, worker_spec: bytes, modules: bytes, has_gpu: bool) -> None:
        self.worker_spec = msgspec.json.decode(worker_spec, type=WorkerSpec)
        self.modules = modules
        self.stopping = False
        if not has_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves the node's cards visible

    def ready(self) -> None:
        pass

    def stop(self) -> None:
        self.stopping = True

    def run(self) -> tuple[bytes, bytes]:
        """How the worker ended, and the end of its output."""
        cache = Path(tempfile.gettempdir(), f"rainbowx-{self.worker_spec.run}")
        with tempfile.TemporaryDirectory(prefix="rainbowx-", ignore_cleanup_errors=True) as name:
            scratch = Path(name)
            zipfile.ZipFile(io.BytesIO(self.modules)).extractall(scratch / "modules")
            folders = (str(scratch / "modules"), *filter(None, sys.path))
            worker_spec = replace(self.worker_spec, import_folders=folders, cache=str(cache))
            worker, told = WorkerProcess(worker_spec, scratch, scratch / "log"), False
            while (ended := worker.poll()) is None:
                if self.stopping and not told:
                    worker.stop()
                    told = True
                time.sleep(0.05)
            if self.stopping:
                shutil.rmtree(cache, ignore_errors=True)
            return msgspec.json.encode(ended), (scratch / "log").read_bytes()[-LOG_BYTES:]


_REMOTE: Any = ray.remote(RoleHost)


class RayHandle:
    """Nothing here blocks: a worker may wait for a node for as long as the run lasts."""

    def __init__(
        self, worker_spec: WorkerSpec, modules: bytes, options: dict[str, Any], log: Path, may_start: Callable[[], bool]
    ) -> None:
        self.arguments = (msgspec.json.encode(worker_spec), modules, bool(options.get("num_gpus")))
        self.options = options
        self.log = log
        self.may_start = may_start
        self.host: Any = None
        self.ended: Exit | None = None
        self._poll_at = 0.0
        self.poll()

    @property
    def placed(self) -> bool:
        return self.host is not None and bool(ray.wait([self._ready], timeout=0)[0])

    def poll(self) -> Exit | None:
        if self.ended or time.monotonic() < self._poll_at:
            return self.ended
        self._poll_at = time.monotonic() + 0.2
        if self.host is None:
            if self.may_start():
                self.host = _REMOTE.options(max_concurrency=2, **self.options).remote(*self.arguments)
                self._ready, self._result = self.host.ready.remote(), self.host.run.remote()
        elif ray.wait([self._result], timeout=0)[0]:
            try:
                ended, output = ray.get(self._result)
            except ray.exceptions.RayError as error:
                lost = isinstance(error, ray.exceptions.RayActorError) and not error.actor_init_failed
                cause = "Its node or its Ray worker was lost." if lost else str(error).strip().splitlines()[-1]
                self.ended = Exit(cause, own_fault=not lost)
            else:
                self.ended = msgspec.json.decode(ended, type=Exit)
                with self.log.open("ab") as file:
                    file.write(output)
            self.kill()
        return self.ended

    def stop(self) -> None:
        if self.placed:
            self.host.stop.remote()
        else:
            self.ended = Exit("It never started.", clean=True)

    def kill(self) -> None:
        if self.host is not None:
            ray.kill(self.host)
            self.host = None
