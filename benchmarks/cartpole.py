"""Seconds from process start to a solved CartPole, on five seeds, each checked by a separate `eval`."""

import json
import statistics
import time

from harness import RAINBOWX, Command, scratch_folder, training

times = []
for seed in range(5):
    with scratch_folder() as folder:
        start = time.monotonic()
        with training("CartPole-v1", "--until-return", 475, "--seed", seed, "--minutes", 3) as run:
            run.command.succeeds(240)
            times.append(time.monotonic() - start)
        score = json.loads(Command([*RAINBOWX, "eval", "run", "--json"], folder).succeeds())["mean_return"]
        print(f"seed {seed}: {times[-1]:.1f} s, {run.summary['env_steps']:,} steps, separate evaluation {score:.1f}")
print(f"median {statistics.median(times):.1f} s")
