"""What is installed, as opposed to the checkout, trains."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from rigs import ROOT, SMALL, Watch, sets


def test_a_wheel_built_from_the_images_files_trains_outside_the_checkout(spawn):
    """The source is what .dockerignore lets into the image."""
    for line in (ROOT / ".dockerignore").read_text().split():
        if line.startswith("!"):
            Path("source", line[1:]).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (ROOT / line[1:]).is_dir() else shutil.copy)(ROOT / line[1:], Path("source", line[1:]))
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", "../dist"], cwd="source", check=True
    )
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert all(path.name.startswith("rainbowx") for path in Path("site").iterdir())
    assert Path("site/rainbowx_dashboard/live/static/uplot/LICENSE").exists()

    installed = {"PYTHONPATH": str(Path("site").absolute())}
    where = spawn(
        sys.executable, "-c", "import rainbowx_replay as r; print(r.__file__)", variables=installed
    ).succeeds()
    assert where.startswith(installed["PYTHONPATH"])
    spawn(
        sys.executable, "-m", "rainbowx", "train", "CartPole-v1", "--steps", 600, *sets(SMALL), variables=installed
    ).succeeds()
    assert Watch("runs/cartpole").summary["updates"] > 0
    spawn(sys.executable, "-m", "rainbowx", "report", "runs", variables=installed).succeeds()
