import os
import shutil

import pytest
import torch

from pretend_card import pretend_card
from rigs import RAINBOWX, Command, Redis

torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """These mostly wait, and would otherwise be left to do so alone at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_ray.py", "test_faults.py"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def need():
    """Finds a program. Without it a user's test is skipped, and CI's fails."""

    def find(program):
        if path := shutil.which(program):
            return path
        (pytest.fail if os.environ.get("RAINBOWX_FULL_TESTS") else pytest.skip)(f"{program} is not installed")

    return find


@pytest.fixture
def redis(tmp_path, need):
    need("redis-server")
    server = Redis(tmp_path)
    yield server
    server.kill()


@pytest.fixture
def pretend():
    with pretend_card() as card:
        yield card


@pytest.fixture
def gpu(request):
    """The machine's card, or a pretend one where there is none."""
    if not torch.cuda.is_available():
        request.getfixturevalue("pretend")


@pytest.fixture
def spawn(tmp_path):
    """Starts programs, and ends those that are left."""
    commands = []

    def start(*words, variables=None, cwd=tmp_path):
        commands.append(Command(words, cwd, variables))
        return commands[-1]

    yield start
    for command in commands:
        command.end()


@pytest.fixture
def cli(spawn):
    return lambda *words, **options: spawn(*RAINBOWX, *words, **options)
