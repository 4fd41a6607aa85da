"""What the benchmark scripts share. They drive the product as the tests do, with the tests' own rigs."""

import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from rigs import RAINBOWX, Command, Redis, Watch, address_of, sets, until

__all__ = ["RAINBOWX", "Command", "Redis", "Watch", "address_of", "scratch_folder", "sets", "training", "until"]


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield Path(folder)


@contextmanager
def training(*words, out="run", resume=False):
    """`rainbowx train`, or `resume`, in the background."""
    command = Command([*RAINBOWX, *(["resume", out] if resume else ["train", "--out", out]), *words], Path.cwd())
    try:
        yield Watch(out, command)
    finally:
        command.end()
