"""`rainbowx dashboard`: the page for run folders, or for the runs on a Redis server."""

import time
from collections.abc import Callable
from pathlib import Path

from rainbowx.launch.interrupts import Interrupts
from rainbowx_core.errors import RainbowxError
from rainbowx_core.finding import find_runs, require_paths
from rainbowx_dashboard.live.board import Board
from rainbowx_dashboard.live.server import serving
from rainbowx_dashboard.live.views import ChannelView, FolderView


def watch(folders: list[Path], redis: str | None, port: int | None, host: str) -> None:
    if bool(folders) == bool(redis):
        raise RainbowxError("Give either run folders or --redis URL.")
    require_paths(folders)
    board = Board()
    look = _looking_in_redis(board, redis) if redis else _looking_in_folders(board, folders)
    with Interrupts().caught() as interrupts, serving(board, port, host) as address:
        if redis:
            from rainbowx.transports.discovery import await_redis

            await_redis(redis, lambda: interrupts.count > 0)
        print(f"Dashboard: {address}", flush=True)
        while not interrupts.count:
            look()
            time.sleep(0.5)


def _looking_in_folders(board: Board, paths: list[Path]) -> Callable[[], None]:
    known: set[Path] = set()

    def look() -> None:
        found = find_runs(paths, known)
        board.views += [FolderView(*run) for path, run in found.runs.items() if path not in known]
        known.update(found.runs)
        blank = [f"{name} has not reported yet." for name, folder in found.runs.values() if not folder.state.exists()]
        board.notes = found.notes + blank

    return look


def _looking_in_redis(board: Board, url: str) -> Callable[[], None]:
    from rainbowx.transports import discovery

    known: set[str] = set()

    def look() -> None:
        for run in sorted(discovery.plans(url).keys() - known):
            known.add(run)
            board.views.append(ChannelView(discovery.open_channel(url, run)))
        for view in board.views:
            view.state()  # so that a run's end is seen even while no page is open

    return look
