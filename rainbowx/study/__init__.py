"""`rainbowx study`: many runs, a few at a time, and then their report."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections import deque
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import filelock
import msgspec

from rainbowx.launch.execute import resume_run, start_run
from rainbowx.launch.interrupts import Interrupts
from rainbowx.launch.output import forgive_lost_output
from rainbowx.launch.site import Launch
from rainbowx.prepare.asked import LIMITS, Asked, Values
from rainbowx.prepare.run import finished_summary, require_same_settings
from rainbowx.study.grid import Cell
from rainbowx_core import machine
from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import LABELS, RunFolder, read_labels, write_atomically

FAILURES_IN_A_ROW = 3  # then the cause is probably common to all
LONGEST_TEMPORARY = 64  # bytes in the path of the temporary folder, where a fork server's socket must fit


def run_study(cells: list[Cell], out: Path, jobs: int | None, ray: str | None) -> bool:
    """Skips finished runs, and resumes the others. False if it was interrupted. Raises if a run failed."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(out / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise RainbowxError(f"Another study is running in {out}.") from None
    except OSError as error:
        raise RainbowxError(f"Could not create {out}: {error.strerror}.") from error
    with lock, Interrupts().caught() as interrupts:
        waiting = deque(cell for cell in cells if not _is_done(cell, RunFolder(out / cell.name)))
        write_atomically(out / LABELS, msgspec.json.encode(read_labels(out) | {c.name: c.label for c in cells}))
        print(f"{len(cells) - len(waiting)} of {len(cells)} runs are finished, in {out}.", file=sys.stderr)
        jobs = min(len(waiting), jobs or (machine.cores() if all(cell.serial for cell in waiting) else 1))
        failed = _work_through(waiting, out, jobs, ray, interrupts)
    if failed:
        raise RainbowxError(f"These runs failed, and the same command tries them again: {', '.join(failed)}")
    return not interrupts.count


def _limits(cell: Cell) -> Values:
    return {key: value for key, value in cell.asked.items() if key in LIMITS}


def _is_done(cell: Cell, folder: RunFolder) -> bool:
    if not folder.manifest.exists():
        return False
    require_same_settings(folder, cell.asked)
    return bool(finished_summary(folder, _limits(cell)))


def _work_through(waiting: deque[Cell], out: Path, jobs: int, ray: str | None, interrupts: Interrupts) -> list[str]:
    """Returns the names of the runs that failed."""
    forks = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMPORARY
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    if any(cell.serial for cell in waiting):  # these would each spend seconds on importing
        context.set_forkserver_preload([__name__, "rainbowx_learner.learner", "rainbowx_replay.service"])
    running: dict[int, tuple[Cell, BaseProcess]] = {}  # by slot
    failed, in_a_row, stopping = [], 0, False
    while running or (waiting and not stopping):
        for slot in range(jobs):
            if waiting and slot not in running and not stopping:
                cell = waiting.popleft()
                running[slot] = cell, context.Process(target=_train, args=(cell, out / cell.name, jobs, ray))
                running[slot][1].start()
        wait([process.sentinel for _, process in running.values()], timeout=0.2)
        for slot, (cell, process) in list(running.items()):
            if not process.is_alive():
                del running[slot]
                broke = bool(process.exitcode) and not interrupts.count
                if broke:
                    failed.append(cell.name)
                in_a_row = in_a_row + 1 if broke else 0
            elif interrupts.count:
                process.terminate()  # it saves, and exits
        stopping = stopping or interrupts.count > 0 or in_a_row >= FAILURES_IN_A_ROW
    return failed


def _train(cell: Cell, folder: Path, jobs: int, ray: str | None) -> None:
    """In a process of its own. Its defaults follow from its share of the cores."""
    os.setpgid(0, 0)  # Ctrl-C reaches only the study
    ray = None if cell.serial else ray
    forgive_lost_output()

    def stop_with_study() -> None:
        parent = multiprocessing.parent_process()
        if parent and not parent.is_alive():
            signal.raise_signal(signal.SIGTERM)

    launch = Launch(cell.serial, ray=ray, dashboard=False, quiet=True, on_tick=stop_with_study, runs=jobs)
    try:
        if RunFolder(folder).manifest.exists():
            result = resume_run(folder, _limits(cell), launch, time.monotonic())
        else:
            result = start_run(Asked(cell.asked), folder, launch, time.monotonic())
    except RainbowxError as error:
        sys.exit(f"{cell.name}: {error}")
    ending = "" if result.stop_reason != "interrupted" else ", interrupted"
    print(f"{cell.name}: {result.env_steps:,} steps in {result.wall_seconds:,.0f} s{ending}", file=sys.stderr)
