"""Starts and watches one worker process. Every launcher uses this, Ray's from inside a Ray actor."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from rainbowx.launch.fork_server import PYTHON, Forked, ForkServer, worker_variables
from rainbowx.launch.hangs import NUDGE
from rainbowx.launch.jobs import Job, Stage, Status, WorkerSpec
from rainbowx.launch.roles import ROLES
from rainbowx_core.pulse import Call, Watchdog

LOG_BYTES = 10_000_000  # of a worker's output in its log, and as much again in the one before
NUDGE_SECONDS = 2  # for a call that has hung to give way, so that the other environments can be closed


class Exit(msgspec.Struct, frozen=True):
    cause: str
    clean: bool = False
    fatal: bool = False  # starting it again would not help
    own_fault: bool = True  # not killed from outside in the middle of its work
    worked_seconds: float = 0  # from when it was ready until it ended or hung


def cap_log(log: Path) -> None:
    """Its writers append, so they carry on at the start of the emptied file."""
    with suppress(OSError):
        if log.stat().st_size > LOG_BYTES:
            with log.open("r+b") as full, log.with_suffix(".previous.log").open("wb") as previous:
                full.seek(-LOG_BYTES, os.SEEK_END)
                try:
                    previous.write(full.read(LOG_BYTES))
                finally:
                    full.truncate(0)


class WorkerProcess:
    def __init__(self, job: Job, scratch: Path, log: Path | None, forks: ForkServer | None = None) -> None:
        """`scratch` is a private folder that the workers of one host share. Without `log`, output is inherited."""
        role = job.identity.role if isinstance(job, WorkerSpec) else None
        self._log = log
        self._status = Status(scratch, job.name, new=True)
        plays = role is None or ROLES[role].plays
        self._watchdog = Watchdog(self._status.pulse, job.settings["actor"]["stall_seconds"]) if plays else None
        self._stopping = False
        self._hang: tuple[str, int] | None = None  # what has hung, and the pulse that showed it
        self._ready_at: float | None = None
        self._worked_seconds = 0.0

        handed = [job.connection] if isinstance(job, WorkerSpec) and job.connection is not None else []
        with ExitStack() as stack:
            reading, writing = os.pipe()
            self._input = os.fdopen(writing, "wb")
            for descriptor in (reading, *handed):
                stack.callback(os.close, descriptor)
            output = stack.enter_context(log.open("ab")).fileno() if log else None
            # It has a session of its own, so Ctrl-C reaches only the launcher, which stops the roles in order.
            self._process: Forked | subprocess.Popen
            if forks and forks.available and role and ROLES[role].uses_torch:
                self._process = forks.fork(scratch, job.name, [reading, output or 1, output or 2, *handed])
            else:
                self._process = subprocess.Popen(
                    [*PYTHON, "rainbowx.launch.worker", str(scratch), job.name, *map(str, handed)],
                    stdin=reading,
                    stdout=output,
                    stderr=output,
                    env=worker_variables(),
                    pass_fds=handed,
                    start_new_session=True,
                )
        with suppress(BrokenPipeError):
            self._input.write(msgspec.json.encode(job) + b"\n")
            self._input.flush()

    def poll(self) -> Exit | None:
        if self._log:
            cap_log(self._log)
        if self._status.stage == Stage.WORKING and not self._hang:
            self._ready_at = self._ready_at or time.monotonic()
            silent = self._watchdog.seconds if self._watchdog else 0
            self._worked_seconds = time.monotonic() - self._ready_at - silent
        if self._process.poll() is None and not self._is_stuck():
            return None
        self.kill()
        return msgspec.structs.replace(self._how_it_ended(), worked_seconds=self._worked_seconds)

    def news(self) -> str | None:
        """What it is waiting for, when that is new."""
        return self._watchdog.news() if self._watchdog else None

    def stop(self) -> None:
        """Ask it to save, close its environments and exit."""
        self._stopping = True
        self._process.send_signal(signal.SIGTERM)
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """End it, and any process that its environment started."""
        if not self._input.closed:
            self._process.send_signal(signal.SIGKILL)
            if self._process.pid:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(BrokenPipeError):
                self._input.close()
        self._process.wait()

    def _is_stuck(self) -> bool:
        """The first call that hangs is interrupted. If that fails, or another hangs, there is no more to try."""
        if self._watchdog is None:
            return False
        pulse, hang = self._status.pulse, self._watchdog.look(self._stopping)
        if self._hang:
            return bool(hang) if pulse.value != self._hang[1] else self._watchdog.seconds > NUDGE_SECONDS
        if hang:
            self._hang, self._watchdog.seconds = (hang, pulse.value), 0
            if pulse.call in (Call.IMPORT, Call.NONE):
                return True
            self._process.send_signal(NUDGE)
        return False

    def _how_it_ended(self) -> Exit:
        status, stage, call = self._process.returncode, self._status.stage, self._status.pulse.call
        assert status is not None
        if self._hang:
            return Exit(self._hang[0])
        if stage == Stage.DONE:
            return Exit("It was told to stop.", clean=True, own_fault=False)
        if stage in (Stage.FAILED, Stage.FATAL):
            return Exit(self._status.cause, fatal=stage == Stage.FATAL)
        where = "" if call in (Call.IMPORT, Call.NONE) else f" in {call}"
        if status >= 0:
            return Exit(f"Its process exited with status {status}{where}.")
        name = signal.Signals(-status).name
        if name not in ("SIGKILL", "SIGTERM", "SIGHUP"):
            return Exit(f"It was killed by {name}{where}.")
        return Exit(f"It was killed by {name}.", name == "SIGTERM", own_fault=stage != Stage.WORKING)
