"""A worker on a Ray cluster: a Ray actor that holds the resources and runs the usual worker process."""

import io
import os
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import ray
from msgspec.structs import replace

from rainbowx.launch.errands import scratch_folder
from rainbowx.launch.jobs import WorkerSpec
from rainbowx.launch.process import Exit, WorkerProcess, cap_log
from rainbowx_core.run_folder import RunFolder

LOG_BYTES = 2**18  # of a worker's output that are brought back to the run folder


class RoleHost:
    """If this dies, the worker's standard input closes and it stops.

    A learner writes its checkpoints here, and the launcher fetches them. So they do not depend on Redis.
    """

    def __init__(self, worker_spec: bytes, modules: bytes, has_gpu: bool, checkpoint: bytes) -> None:
        self.worker_spec = msgspec.json.decode(worker_spec, type=WorkerSpec)
        self.scratch = scratch_folder()
        self.folder = RunFolder(self.scratch.name)
        zipfile.ZipFile(io.BytesIO(modules)).extractall(self.folder.path / "modules")
        if checkpoint:
            self.folder.write_checkpoint(checkpoint)
        self.fetched = self._checkpoint_version()
        self.stopping = False
        if not has_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves the node's cards visible

    def ready(self) -> None:
        pass

    def stop(self) -> None:
        self.stopping = True

    def next_checkpoint(self) -> bytes:
        """Waits for one that has not been fetched."""
        while True:
            with suppress(FileNotFoundError):
                if (version := self._checkpoint_version()) != self.fetched:
                    data, self.fetched = self.folder.checkpoint.read_bytes(), version
                    return data
            time.sleep(0.1)

    def run(self) -> tuple[bytes, bytes, bytes]:
        """How the worker ended, the end of its output, and its last checkpoint if it is the learner."""
        cache, scratch = Path(tempfile.gettempdir(), f"rainbowx-{self.worker_spec.run}"), self.folder.path
        with self.scratch:
            folders = (str(scratch / "modules"), *filter(None, sys.path))
            worker_spec = replace(self.worker_spec, import_folders=folders, cache=str(cache))
            if worker_spec.identity.role == "learner":
                worker_spec = replace(worker_spec, folder=str(scratch))
            worker, told = WorkerProcess(worker_spec, scratch, scratch / "log"), False
            while (ended := worker.poll()) is None:
                if self.stopping and not told:
                    worker.stop()
                    told = True
                time.sleep(0.05)
            if self.stopping:
                shutil.rmtree(cache, ignore_errors=True)
            output = (scratch / "log").read_bytes()[-LOG_BYTES:]
            return msgspec.json.encode(ended), output, self.folder.read_checkpoint(warn=print)

    def _checkpoint_version(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            facts = self.folder.checkpoint.stat()
            return facts.st_ino, facts.st_mtime_ns
        return None


_REMOTE: Any = ray.remote(RoleHost)


class RayHandle:
    """Nothing here blocks: a worker may wait for a node for as long as the run lasts."""

    def __init__(
        self,
        worker_spec: WorkerSpec,
        modules: bytes,
        options: dict[str, Any],
        folder: RunFolder,
        checkpoint: bytes | None,
        may_start: Callable[[], bool],
    ) -> None:
        """`checkpoint` is for the learner alone, and empty before its first."""
        self.arguments = (msgspec.json.encode(worker_spec), modules, bool(options.get("num_gpus")))
        self.options = options
        self.folder = folder
        self.log = folder.logs / f"{worker_spec.name}.log"
        self.checkpoint = checkpoint
        self.may_start = may_start
        self.host: Any = None
        self.ended: Exit | None = None
        self._poll_at = 0.0
        self.poll()

    @property
    def placed(self) -> bool:
        return self.host is not None and bool(ray.wait([self._ready], timeout=0)[0])

    @property
    def waited(self) -> float:
        """Seconds since it asked Ray for a place, if it still waits for one."""
        return 0 if self.host is None or self.ended or self.placed else time.monotonic() - self._asked_at

    def poll(self) -> Exit | None:
        if self.ended or time.monotonic() < self._poll_at:
            return self.ended
        self._poll_at = time.monotonic() + 0.2
        if self.host is None:
            if self.may_start():
                self.host = _REMOTE.options(max_concurrency=3, **self.options).remote(*self.arguments, self.checkpoint)
                self._asked_at = time.monotonic()
                self._ready, self._result = self.host.ready.remote(), self.host.run.remote()
                self._next_checkpoint = None if self.checkpoint is None else self.host.next_checkpoint.remote()
        elif ray.wait([self._result], timeout=0)[0]:
            self._take_result()
        elif self._next_checkpoint and ray.wait([self._next_checkpoint], timeout=0)[0]:
            fetched, self._next_checkpoint = self._next_checkpoint, self.host.next_checkpoint.remote()
            with suppress(ray.exceptions.RayError):  # the result will say why
                self._keep(ray.get(fetched))
        return self.ended

    def news(self) -> None:
        """Calls into an environment are judged on its own node."""

    def give_way(self) -> None:
        """Free its resources, or its claim on them, until it may start again."""
        if self.placed:
            self.ended = Exit("It made room for the learner.", own_fault=False)
        self.kill()

    def stop(self) -> None:
        if self.placed:
            self.host.stop.remote()
        else:
            self.ended = Exit("It never started.", clean=True)

    def kill(self) -> None:
        if self.host is not None:
            ray.kill(self.host)
            self.host = None

    def _take_result(self) -> None:
        try:
            ended, output, checkpoint = ray.get(self._result)
        except ray.exceptions.RayError as error:
            lost = isinstance(error, ray.exceptions.RayActorError) and not error.actor_init_failed
            cause = "Its node or its Ray worker was lost." if lost else str(error).strip().splitlines()[-1]
            self.ended = Exit(cause, own_fault=not lost)
        else:
            self.ended = msgspec.json.decode(ended, type=Exit)
            self._keep(checkpoint)
            with suppress(OSError), self.log.open("ab") as file:
                file.write(output)
            cap_log(self.log)
        self.kill()

    def _keep(self, checkpoint: bytes) -> None:
        if checkpoint and checkpoint != self.checkpoint:
            self.checkpoint = checkpoint
            self.folder.write_checkpoint(checkpoint)
