"""Each peer in an environment of its own, and in a network namespace with no route out.

Reverb listens on every interface, and a Ray head probes cloud metadata addresses.
"""

import json
import os
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
FOLDER = Path(os.environ.get("PEERS", HERE.parent.parent / ".peers"))
TORCH = f"torch=={version('torch').partition('+')[0]}"  # the same as ours
ZOO = [TORCH, "stable-baselines3==2.9.2", "rl_zoo3==2.9.2", "gymnasium[box2d,mujoco]", "minatar", "scipy"]
PACKAGES = {
    "tianshou": [TORCH, "tianshou==2.1.0", "envpool==1.2.5", "opencv-python-headless"],
    "rllib": [TORCH, "ray[rllib]==2.61.0", "ale-py", "opencv-python-headless"],
    "cpprb": ["cpprb==11.0.0"],
    "reverb": ["dm-reverb[tensorflow]==0.14.0"],
    "sb3": ZOO,
    "sbx": [*ZOO, "sbx-rl==0.28.*"],
}
PYTHONS = {"cpprb": "python3.11", "reverb": "python3.11"}  # they have no wheels for ours
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# glibc then keeps large buffers, as it does in our own processes.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def install(name):
    if not (FOLDER / name / "installed").exists():
        subprocess.run([PYTHONS.get(name, sys.executable), "-m", "venv", FOLDER / name], check=True)
        subprocess.run([FOLDER / name / "bin/pip", "install", "--quiet", "uv"], check=True)  # so that they share torch
        words = ["pip", "install", "--quiet", "--compile-bytecode", "--python", FOLDER / name]
        subprocess.run([FOLDER / name / "bin/uv", *words, "psutil", *PACKAGES[name]], check=True)
        (FOLDER / name / "installed").touch()


def last_json(words, cores=None, variables=None):
    """Run a command on that many cores, on a slice of them or on all, and read its last line."""
    chosen = sorted(os.sched_getaffinity(0))[cores if isinstance(cores, slice) else slice(cores)]
    variables = os.environ | {"OMP_NUM_THREADS": str(len(chosen))} | (variables or {})
    pinned = ["taskset", "--cpu-list", ",".join(map(str, chosen))]
    done = subprocess.run([*pinned, *map(str, words)], env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def peer(name, *job, cores=None):
    install(name)
    words = [FOLDER / name / "bin/python", HERE / f"with_{name}.py", *job]
    variables = ALLOCATOR | {"RAY_USAGE_STATS_ENABLED": "0", "LAUNCHED": str(time.time())}
    return last_json([*ISOLATED, *words], cores, variables)


def bench(part, *options, cores=None):
    return last_json([sys.executable, "-m", "rainbowx", "bench", part, "--json", *options], cores)


def kept(name, measure):
    """A long measurement is made once, and read from the peers' folder after that."""
    path = FOLDER / f"{name.replace('/', '-')}.json"
    if not path.exists():
        path.write_text(json.dumps(measure()))
        print(path.stem, path.read_text(), flush=True)
    return json.loads(path.read_text())


def write_table(file, name, header, rows):
    """Between the markers of that name in a page of the manual."""
    page = HERE.parent.parent / "docs" / file
    table = "".join("| " + " | ".join(row) + " |\n" for row in [header, ["---"] * len(header), *rows])
    before, marker, rest = page.read_text("utf-8").partition(f"<!-- measured: {name} -->\n")
    print(table)
    page.write_text(f"{before}{marker}\n{table}\n{rest[rest.index('<!-- end -->') :]}", "utf-8")


if __name__ == "__main__":
    for peer_name in sys.argv[1:]:
        install(peer_name)
