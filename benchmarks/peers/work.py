"""The work that every peer is given. This runs in the peers' own environments, so it needs only NumPy."""

import json
import os
import sys
import time

import numpy as np
import psutil

ENVS = 16
CAPACITY = 200_000
REPLAY_BATCH = 512
TRAINING_BATCH = 32
SAMPLES_PER_STEP = 8
SECONDS = float(os.environ.get("PEER_SECONDS", 6))
TRAINING_SECONDS = 4 * SECONDS  # on a CPU, one of our blocks lasts the learner for several


def per_second(work, seconds=SECONDS):
    """As `rainbowx bench` times: `work` returns how much it did, and a tenth of the time again goes to warming up."""
    for duration in (seconds / 10, seconds):
        start, done = time.perf_counter(), 0
        while time.perf_counter() - start < duration or not done:
            done += work()
    return done / (time.perf_counter() - start)


def recorded_stacks(path):
    """Endless [ENVS, 4, 84, 84] observations of random play."""
    frames = np.load(path)
    while True:
        for step in range(4, len(frames)):
            yield frames[step - 4 : step].swapaxes(0, 1)


def priorities(count):
    return np.random.uniform(0.1, 2, count)


def resident_bytes(pid=None):
    return psutil.Process(pid).memory_info().rss


def main(*jobs):
    """The first argument names a job, and the others are its own. The result is the last line."""
    name, *arguments = sys.argv[1:]
    print(json.dumps({job.__name__: job for job in jobs}[name](*arguments)), flush=True)
