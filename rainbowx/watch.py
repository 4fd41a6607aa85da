"""`rainbowx dashboard`: the page for run folders, or for the runs on a Redis server."""

import time
from pathlib import Path

from rainbowx.launch.interrupts import Interrupts
from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import find_runs
from rainbowx_dashboard.live.server import serving
from rainbowx_dashboard.live.views import ChannelView, FolderView, RunView


def watch(folders: list[Path], redis: str | None, port: int | None, host: str) -> None:
    if bool(folders) == bool(redis):
        raise RainbowxError("Give either run folders or --redis URL.")
    views: list[RunView] = [FolderView(folder) for folder in find_runs(folders)]
    with Interrupts().caught() as interrupts, serving(views, port, host) as address:
        if redis:
            from rainbowx.transports import discovery

            discovery.await_redis(redis, lambda: interrupts.count > 0)
        print(f"Dashboard: {address}", flush=True)
        known: set[str] = set()
        while not interrupts.count:
            for run in sorted(discovery.plans(redis).keys() - known) if redis else ():
                known.add(run)
                views.append(ChannelView(discovery.open_channel(str(redis), run)))
            for view in views if redis else ():
                view.state()  # so that a run's end is seen even while no page is open
            time.sleep(0.5)
