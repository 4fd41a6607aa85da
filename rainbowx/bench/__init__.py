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

_NO_WARM_UP: Values = {"replay.min_size": 1}

# What each part is timed at, unless the user sets otherwise.
_DEFAULTS: dict[str, Values] = {
    "actor": {},
    "replay": _NO_WARM_UP | {"replay.capacity": 200_000, "learner.batch_size": 512, "learner.batches_per_request": 8},
    "learner": _NO_WARM_UP | {"replay.capacity": 20_000},
    "pipeline": {"replay.min_size": 2_000},
}


def measure(part: str, typed: Values, seconds: float, redis: str | None) -> dict[str, Any]:
    keep_freed_memory()
    values = _DEFAULTS[part] | typed | {"run.steps": 10**15}
    layout: Layout = "processes" if part == "pipeline" else "serial"
    run = new_run(Asked(values), partial(survey, layout=layout))
    with tempfile.TemporaryDirectory(prefix="rainbowx-") as scratch:
        figures = getattr(parts, part)(Rig(run, Path(scratch), redis), seconds)
    return {"env": run.settings.env.id, "transport": "redis" if redis else "embedded"} | figures
