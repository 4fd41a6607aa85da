"""Finds the runs on a Redis server."""

import sys
import time
from collections.abc import Callable
from contextlib import closing

from rainbowx.transports.redis import RedisTransport, Unreachable, require_reachable
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Plan
from rainbowx_core.transport import Channel
from rainbowx_dashboard.live.views import State

# What an ended run leaves in Redis, and for how many seconds, so that its roles and pages learn of the end.
LINGER = dict.fromkeys(("Plan", "State", "History", "Clip"), 60)
REDIS_START_SECONDS = 20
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
    if live := live_plans(url, name):
        plan = next(iter(live.values()))
        raise RainbowxError(
            f"The run '{plan.name}' on this Redis already has a learner, and a run has only one. "
            "To begin another run, give it its own --out."
        )


def is_served(channel: Channel, role: str) -> bool:
    """Whether a process goes on sending this role's heartbeat. One that has just died is waited out."""
    deadline = time.monotonic() + 2 * BEAT_SECONDS
    while time.monotonic() < deadline:
        state = channel.latest(State)
        if not (state and any(member["role"] == role and member["silence"] < 1.5 for member in state.roles)):
            return False
        time.sleep(0.2)
    return True


def await_redis(url: str, interrupted: Callable[[], bool]) -> None:
    """Containers start in any order, so Redis may be late."""
    deadline, told = time.monotonic() + REDIS_START_SECONDS, False
    while not interrupted():
        try:
            return require_reachable(url)
        except Unreachable as error:
            if time.monotonic() > deadline:
                raise
            if not told:
                print(f"{error} Trying for {REDIS_START_SECONDS} s.", file=sys.stderr)
            told = True
            time.sleep(0.3)
