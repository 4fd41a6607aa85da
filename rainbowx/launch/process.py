"""Starts and watches the process of one role. Every launcher uses this, Ray's from inside a Ray actor."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from rainbowx.launch.roles import ROLES
from rainbowx_core.messages import Identity, Plan

FATAL_STATUS = 3
START_SECONDS = 60  # allowed for imports and constructors, on top of actor.stall_seconds
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


class WorkerSpec(msgspec.Struct, frozen=True):
    """All that a worker needs. It goes over a pipe, because a command line would show the Redis password."""

    run: str
    plan: Plan
    identity: Identity
    redis: str | None = None
    folder: str | None = None  # where the worker can reach the run folder
    import_folders: tuple[str, ...] = ()
    factory: bytes | None = None  # the user's function that makes the environment
    cache: str | None = None  # where a host's workers share weights, if not in their scratch folder


class Exit(msgspec.Struct, frozen=True):
    cause: str
    clean: bool = False
    fatal: bool = False  # starting it again would not help
    own_fault: bool = True  # not killed from outside in the middle of its work


class WorkerProcess:
    def __init__(self, worker_spec: WorkerSpec, scratch: Path, log: Path | None) -> None:
        """`scratch` is a private folder that the workers of one host share. Without `log`, output is inherited."""
        identity, settings = worker_spec.identity, worker_spec.plan.settings
        self._pulse, self._cause = (scratch / f"{identity.name}.{suffix}" for suffix in ("pulse", "cause"))
        self._pulse.unlink(missing_ok=True)
        self._cause.unlink(missing_ok=True)
        self._stall_seconds = settings["actor"]["stall_seconds"] if ROLES[identity.role].plays else None
        self._last_pulse, self._pulse_seen_at = 0, time.monotonic() + START_SECONDS

        threads = settings["learner"]["threads"] if identity.role == "learner" else 1
        variables = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "GOMP_SPINCOUNT": "3000", **os.environ}
        variables |= dict.fromkeys(_THREAD_VARIABLES, "1") | dict.fromkeys(_THREAD_VARIABLES[:2], str(threads))
        with ExitStack() as stack:
            output = stack.enter_context(log.open("ab")) if log else None
            # In a session of its own, Ctrl-C reaches only the launcher, which stops the roles in order.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "rainbowx.launch.worker", str(scratch), identity.name],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=variables,
                start_new_session=True,
            )
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(worker_spec) + b"\n")
            self._process.stdin.flush()

    def poll(self) -> Exit | None:
        status = self._process.poll()
        if status is None:
            if not self._is_stuck():
                return None
            self.kill()
            return Exit(f"Its environment hung for longer than actor.stall_seconds ({self._stall_seconds:g} s).")
        self.kill()
        if status < 0:
            name = signal.Signals(-status).name
            from_outside = name in ("SIGKILL", "SIGTERM", "SIGHUP")
            return Exit(
                f"It was killed by {name}.", name == "SIGTERM", own_fault=not (from_outside and self._pulse.exists())
            )
        if status == 0:
            return Exit("It was told to stop.", clean=True, own_fault=False)
        cause = self._cause.read_text("utf-8") if self._cause.exists() else f"It exited with status {status}."
        return Exit(cause, fatal=status == FATAL_STATUS)

    def stop(self) -> None:
        """Ask it to save and exit."""
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """End it, and any process that its environment started."""
        assert self._process.stdin
        if not self._process.stdin.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(BrokenPipeError):
                self._process.stdin.close()
        self._process.wait()

    def _is_stuck(self) -> bool:
        if self._stall_seconds is None:
            return False
        with suppress(FileNotFoundError):
            if (pulse := self._pulse.stat().st_mtime_ns) != self._last_pulse:
                self._last_pulse, self._pulse_seen_at = pulse, time.monotonic()
        return time.monotonic() - self._pulse_seen_at > self._stall_seconds
