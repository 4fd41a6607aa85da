"""Workers that are forked must be as separate as new processes, and must not depend on the server afterwards."""

import signal
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import toys
from rainbowx.launch.fork_server import ForkServer
from rainbowx.launch.jobs import WorkerSpec
from rainbowx.launch.process import WorkerProcess
from rainbowx.transports.embedded import EmbeddedServer
from rainbowx_core.messages import Identity
from rigs import LEISURELY, Roles, Watch, is_running, sets, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

NOSY = """
import os, random, numpy, torch
from toys import Bandit
with open(f"seen-{os.getpid()}", "w") as file:
    descriptors = [os.readlink(entry) for entry in os.scandir("/proc/self/fd") if int(entry.name) > 2]
    sockets = sum(target.startswith("socket:") for target in descriptors)
    print(random.random(), numpy.random.random(), torch.rand(1).item(), sockets, file=file)
"""


def test_forks_share_no_random_state_or_socket_and_outlive_their_server(cli):
    Path("nosy.py").write_text(NOSY)
    watch = Watch("run", cli("train", "nosy:Bandit", "--out", "run", "--steps", "1e9", "--actors", 2, *sets(LEISURELY)))
    watch.advances()
    actors = [watch.worker(name) for name in ("actor-0", "actor-1")]
    first, second = (Path(f"seen-{actor.pid}").read_text().split() for actor in actors)
    assert all(ours != theirs for ours, theirs in zip(first[:3], second[:3], strict=True))
    assert first[3] == second[3] == "1"  # to the launcher
    assert [actor.name() for actor in actors] == ["actor-0", "actor-1"]

    server, learner = actors[0].parent(), watch.worker("learner")
    assert learner.parent() == server and server.num_threads() == 1
    server.kill()
    watch.kill("actor-0")
    watch.advances()
    family = [*watch.command.family(), learner, actors[1]]
    watch.command.process.send_signal(signal.SIGINT)
    watch.command.succeeds()
    assert watch.summary["restarts"] == 1 and watch.summary["lost_updates"] == 0
    until(lambda: not any(map(is_running, family)), what="the end of every process")


def test_a_worker_that_is_stopped_before_its_fork_never_runs(tmp_path):
    roles, transport = Roles(toys.Bandit), EmbeddedServer()
    with closing(ForkServer()) as forks:
        before = set(psutil.Process().children())
        forks.start()
        (server,) = set(psutil.Process().children()) - before
        server.suspend()
        job = WorkerSpec("run", roles.plan, Identity("actor"), connection=transport.connect().detach())
        worker = WorkerProcess(job, tmp_path, tmp_path / "log", forks)
        worker.stop()
        assert worker.poll().clean
        server.resume()
        job = WorkerSpec("run", roles.plan, Identity("evaluator"), connection=transport.connect().detach())
        later = WorkerProcess(job, tmp_path, tmp_path / "later", forks)
        assert "Unknown environment 'toy'" in until(later.poll).cause  # so the server has been through both
        until(lambda: not server.children())
    assert (tmp_path / "log").read_text() == ""  # and as an orphan it would have removed this folder
