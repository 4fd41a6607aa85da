"""The process of one role or errand. It reads its job from standard input, and stops when that closes."""

import os
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rainbowx.launch.errands import RESULT, Errand, module_files
from rainbowx.launch.hangs import giving_way
from rainbowx.launch.jobs import ErrandSpec, Job, Stage, Status, WorkerSpec
from rainbowx.launch.output import forgive_lost_output
from rainbowx.launch.roles import ROLES, Surroundings, make_role
from rainbowx.transports.embedded import EmbeddedClient
from rainbowx_core.errors import RainbowxError, blame, describe
from rainbowx_core.imports import search_folders
from rainbowx_core.machine import keep_freed_memory
from rainbowx_core.messages import Clip, Weights
from rainbowx_core.pulse import Call, Pulse, Stopped
from rainbowx_core.run_folder import RunFolder, write_atomically
from rainbowx_core.settings import Settings
from rainbowx_core.transport import Channel, Transport

if TYPE_CHECKING:
    from rainbowx_actors.envs.source import Factories

ORPHAN_SECONDS = 5  # to save in, once the launcher has died


def _connect(job: WorkerSpec, scratch: Path) -> Transport:
    if job.redis is None:
        return EmbeddedClient(socket.socket(fileno=job.connection))
    from rainbowx.transports.redis import RedisTransport

    return RedisTransport(job.redis, job.run, cache=Path(job.cache or scratch))


def _unpack(factories: bytes | None) -> Factories:
    from rainbowx_actors.envs.source import Factories

    if factories is None:
        return Factories()
    import cloudpickle

    with blame("Loading the environment's function"):
        return cloudpickle.loads(factories)  # from the launcher, over this process's own pipe


def _serve(job: WorkerSpec, scratch: Path, status: Status) -> None:
    def film(weights: Weights, steps: float) -> Errand[Clip]:
        code = job.import_folders, job.factories
        return Errand(ErrandSpec("film", job.settings, job.plan.spec, *code, True, weights, steps), Clip)

    pulse, factories = status.pulse, _unpack(job.factories) if ROLES[job.identity.role].plays else None
    folder = RunFolder(job.folder) if job.folder else None
    around = Surroundings(folder, factories, pulse=pulse, film=film, evaluators_card=job.evaluators_card)
    role = make_role(job.plan, Channel(_connect(job, scratch), job.run), job.identity, around)
    try:
        pulse.beat()
        status.enter(Stage.WORKING)
        with suppress(Stopped):
            while not pulse.stopping:
                role.turn(timeout=0.1)
                pulse.beat()
    except BaseException:
        with suppress(Exception):  # the first failure is the one to tell
            role.close()
        raise
    role.close()
    role.report()


def _run_errand(job: ErrandSpec, pulse: Pulse) -> object:
    settings = Settings.model_validate(job.settings, context={"together": False})
    source = _unpack(job.factories).source(settings, job.scored, pulse)
    if job.name == "probe":
        from rainbowx_actors.envs.probe import probe

        return probe(source, job.spec), module_files()
    from rainbowx_actors.film import Film, record_clip
    from rainbowx_agent.acting import ActingPolicy

    assert job.spec and job.weights
    policy, stamp = ActingPolicy(settings, job.spec), job.weights.stamp
    policy.load(job.weights.tensors)
    with closing(Film(source, policy, settings)) as film:
        gif, score = record_clip(film, stamp.updates, job.steps)
    return Clip(gif, stamp.env_steps, score)


def _stop_with_launcher(scratch: Path, pulse: Pulse, orphaned: threading.Event) -> None:
    while os.read(0, 1):
        pass
    orphaned.set()
    pulse.stopping = True
    time.sleep(ORPHAN_SECONDS)
    _leave_as_orphan(scratch)


def _leave_as_orphan(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # this worker's own group, with any process that its environment started


def _stop_on_sigterm(status: Status) -> None:
    worker = os.getpid()

    def stop(*_: object) -> None:
        if status.pulse.call == Call.IMPORT or os.getpid() != worker:  # nothing to save, or the environment's own fork
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        status.pulse.stopping = True

    signal.signal(signal.SIGTERM, stop)


def main(folder: str, name: str, connection: int | str | None = None) -> None:
    """`connection` is the number that the job's socket has in this process."""
    with open(0, "rb", closefd=False) as launcher:
        job: Job = msgspec.json.decode(launcher.readline(), type=Job)
    if connection:
        job = msgspec.structs.replace(job, connection=int(connection))
    scratch = Path(folder)
    status, orphaned = Status(scratch, name), threading.Event()
    threading.Thread(target=_stop_with_launcher, args=(scratch, status.pulse, orphaned), daemon=True).start()
    forgive_lost_output()
    keep_freed_memory()
    search_folders(*job.import_folders)
    _stop_on_sigterm(status)
    try:
        with giving_way(status.pulse, lambda: "The environment hung here."), suppress(Stopped):
            if isinstance(job, WorkerSpec):
                _serve(job, scratch, status)
            else:
                write_atomically(scratch / RESULT, msgspec.msgpack.encode(_run_errand(job, status.pulse)), sync=False)
        status.enter(Stage.DONE)
    except Exception as error:
        expected = isinstance(error, RainbowxError)
        if not (expected and job.name == "probe"):
            traceback.print_exc()
        # An environment may do better next time. A full disk or a diverged network will not.
        fatal = expected and isinstance(job, WorkerSpec) and not ROLES[job.identity.role].plays
        status.enter(Stage.FATAL if fatal else Stage.FAILED, describe(error))
    finally:
        sys.stdout.flush()
        if orphaned.is_set():
            _leave_as_orphan(scratch)
    os._exit(status.stage != Stage.DONE)  # all is saved, and tearing torch down takes half a second


if __name__ == "__main__":
    main(*sys.argv[1:])
