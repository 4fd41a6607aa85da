"""When the weights that passed `--until-return` came to exist. Usage: passed.py RUN..."""

import sys
from pathlib import Path

import numpy as np

from rainbowx_core.run_folder import RunFolder, read_records


def passed(out):
    """They are dated by their updates, in metrics that lag by up to half a second."""
    folder = RunFolder(Path(out))
    first = next((row for row in read_records(folder.evaluations) if row["confirmed"]), None)
    if not first:
        return {"solved": False}
    rows = read_records(folder.metrics)
    seconds = np.interp(first["updates"], *([row[key] for row in rows] for key in ("updates", "wall_seconds")))
    return {"solved": True, "seconds": min(float(seconds), first["wall_seconds"]), "steps": first["env_steps"]}


if __name__ == "__main__":
    for run in sys.argv[1:]:
        print(run, passed(run))
