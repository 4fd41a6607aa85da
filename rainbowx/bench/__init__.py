"""`rainbowx bench`: the throughput of each part, with the real classes and transports."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from rainbowx.bench import parts
from rainbowx.bench.rig import Rig
from rainbowx.prepare.asked import Asked, Values
from rainbowx.prepare.hardware import Layout, survey
from rainbowx.prepare.run import new_run
from rainbowx_core.machine import keep_freed_memory

# What each part is timed at, unless the user sets otherwise.
_DEFAULTS: dict[str, Values] = {
    "actor": {},
    "replay": {"replay.capacity": 200_000, "learner.batch_size": 512, "learner.batches_per_request": 8},
    "learner": {"replay.capacity": 20_000},
    "pipeline": {"replay.min_size": 2_000},
}


def measure(part: str, typed: Values, seconds: float, redis: str | None) -> dict[str, Any]:
    keep_freed_memory()
    free_running = {"replay.samples_per_insert": 0, "replay.min_size": 1} if part in ("replay", "learner") else {}
    values = _DEFAULTS[part] | typed | free_running | {"run.steps": 10**15}
    layout: Layout = "processes" if part == "pipeline" else "serial"
    run = new_run(Asked(values), partial(survey, layout=layout))
    with tempfile.TemporaryDirectory(prefix="rainbowx-") as scratch:
        figures = getattr(parts, part)(Rig(run, Path(scratch), redis), seconds)
    return {"env": run.settings.env.id, "transport": "redis" if redis else "embedded"} | figures
