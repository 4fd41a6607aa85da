"""Finds the runs on a Redis server."""

import time
from contextlib import closing

from rainbowx.transports.redis import RedisTransport
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Plan
from rainbowx_core.transport import Channel

# What an ended run leaves in Redis, and for how many seconds, so that its roles and pages learn of the end.
LINGER = dict.fromkeys(("Plan", "State", "History", "Clip"), 60)
BEAT_SECONDS = 2.5  # within which a live coordinator's plan changes


def open_channel(url: str, run: str) -> Channel:
    return Channel(RedisTransport(url, run), run)


def plans(url: str, name: str | None = None) -> dict[str, Plan]:
    """By run id. `name` is a run's name or id."""
    with closing(RedisTransport(url, "")) as transport:
        runs = transport.runs()
    found = {}
    for run in runs:
        channel = open_channel(url, run)
        with closing(channel.transport):
            if (plan := channel.latest(Plan)) and name in (None, plan.name, run):
                found[run] = plan
    return found


def live_plans(url: str, name: str | None = None) -> dict[str, Plan]:
    """Those whose coordinator is alive. It is watched for a moment, because the hosts' clocks may differ."""
    first = {run: plan for run, plan in plans(url, name).items() if plan.phase == "running"}
    live: dict[str, Plan] = {}
    deadline = time.monotonic() + BEAT_SECONDS
    while len(live) < len(first) and time.monotonic() < deadline:
        time.sleep(0.1)
        now = plans(url, name)
        live = {run: now[run] for run in first.keys() & now if now[run].beat != first[run].beat}
    return {run: plan for run, plan in live.items() if plan.phase == "running"}


def refuse_second_learner(url: str, name: str | None) -> None:
    for plan in live_plans(url, name).values():
        raise RainbowxError(f"The run '{plan.name}' on this Redis already has a learner, and a run has only one.")
