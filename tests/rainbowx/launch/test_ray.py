"""Real Ray with token authentication, on hosts that have no route out: a head probes cloud addresses as it starts."""

import os
import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import rainbowx
from network import Hosts, can_make_namespaces
from rigs import LEISURELY, RAINBOWX, SMALL, TESTS, Command, Watch, is_running, quick_train, sets, until

RAY = str(Path(sys.executable).with_name("ray"))
_HIDE = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'
SETTINGS = sets(SMALL | {"checkpoint.every_seconds": 1, "env.kwargs.seconds": 0.003})


class Cluster:
    """The head offers no CPU, so that the learner and the actors must go to other hosts."""

    def __init__(self, folder):
        self.folder, self.hosts = folder, Hosts(3)
        self.address = f"{self.hosts.addresses[0]}:6379"
        self.variables = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "3000",
            "RAY_TMPDIR": str(folder),
            "PYTHONPATH": "",
            "HOME": str(folder),
            "PATH": f"{Path(RAY).parent}:{os.environ['PATH']}",
        }

    def start(self, host, *words, hide=None):
        """With `hide`, that folder and Ray's own are empty for this node, as if it shared no file system."""
        hiding = ["sh", "-c", _HIDE, self.folder / "ray", hide] if hide else []
        words = [
            *hiding,
            RAY,
            "start",
            "--node-ip-address",
            self.hosts.addresses[host],
            "--object-store-memory=100000000",
            *words,
        ]
        Command([*self.hosts.on(host), *words], self.folder, self.variables).succeeds()

    def ensure_a_worker(self):
        if not self.hosts.pids(2):
            self.start(2, "--address", self.address, "--num-cpus=1", "--num-gpus=0", hide=Path.cwd())


@pytest.fixture(scope="module")
def cluster(need):
    need("redis-server")
    if not can_make_namespaces():
        (pytest.fail if os.environ.get("RAINBOWX_FULL_TESTS") else pytest.skip)(
            "making network namespaces needs root and iproute2"
        )
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short, for the paths of Ray's sockets
        cluster = Cluster(Path(folder))
        try:
            cluster.start(0, "--head", "--num-cpus=0", "--num-gpus=0", "--disable-usage-stats")
            yield cluster
        finally:
            cluster.hosts.close()


def test_a_run_takes_in_a_node_and_outlives_the_learners(cluster, spawn, tmp_path):
    def on_head(*words):
        return spawn(*cluster.hosts.on(0), *RAINBOWX, *words, "--ray", cluster.address, variables=cluster.variables)

    def join(host, cpus):
        cluster.start(host, "--address", cluster.address, f"--num-cpus={cpus}", "--num-gpus=0", hide=tmp_path)

    for words, missing in ((["--device", "cuda"], "needs 1 GPU"), ([], "needs 1 CPU")):
        refused = on_head("train", "CartPole-v1", *words)
        assert refused.wait() == 1 and missing in refused.output, refused.output

    shutil.copy(TESTS / "toys.py", "mine.py")
    join(1, cpus=2)
    watch = Watch("run", on_head("train", "mine:Bandit-v0", "--out", "run", "--steps", "1e9", "--actors", 2, *SETTINGS))
    watch.advances()
    watch.until(lambda: "Waiting for room on the cluster: 1 × actor (1 CPU)." in watch.events)
    assert watch.row["actors"] == 1
    join(2, cpus=1)
    watch.until(lambda: watch.row["actors"] == 2, "the second actor")
    assert watch.worker("learner").pid in cluster.hosts.pids(1) and watch.worker("replay").pid in cluster.hosts.pids(0)
    assert watch.worker("actor-0").num_threads() <= 3

    (redis,) = [child for child in watch.command.family() if "redis" in child.name()]
    redis.kill()
    watch.until(lambda: "Redis is restarted" in watch.events)
    watch.advances()
    watch.kill("replay")

    watch.until(watch.folder.checkpoint.exists)
    learner, before = watch.worker("learner").pid, watch.row
    cluster.hosts.power_off(1)
    watch.until(lambda: watch.roles["learner"]["pid"] != learner, "a new learner")
    assert watch.row["updates"] > before["updates"] / 2 and watch.row["replay_size"] >= before["replay_size"]
    watch.advances()

    watch.command.process.send_signal(signal.SIGINT)
    watch.command.succeeds()
    policy = rainbowx.load("run", "latest")
    assert policy.origin["updates"] == watch.summary["updates"] and policy.act([0.0]) == 1

    join(1, cpus=3)  # room for more actors than were asked for
    watch.command = on_head("resume", "run")
    watch.until(lambda: watch.row["launch"] == 1 and watch.row["actors"] >= 2)
    watch.advances()
    assert watch.row["actors"] == watch.folder.read_start()[0].actor.count == 2 and watch.row["envs"] == 16
    ours = [*watch.command.family(), *(psutil.Process(role["pid"]) for role in watch.roles.values())]
    watch.command.process.kill()
    until(lambda: not any(map(is_running, ours)), what="the end of every worker")


def test_a_study_runs_across_the_cluster(cluster, spawn):
    cluster.ensure_a_worker()
    shutil.copy(TESTS / "toys.py", "mine.py")
    words = ["study", "atari-5", "--env", "mine:Bandit-v0", "--seeds", 1, "--steps", 800, "--ray", cluster.address]
    study = [*cluster.hosts.on(0), *RAINBOWX, *words, *SETTINGS]
    spawn(*study, "--out", "study", variables=cluster.variables).succeeds(180)
    assert Path("study/report.html").exists()
    assert Watch("study/mine-bandit-v0_rainbow_seed-0").summary["best_return"] == 1


def test_a_submitted_job_has_callbacks_a_loss_a_held_out_environment_and_a_warm_start(cluster, spawn):
    cluster.ensure_a_worker()
    Path("code").mkdir()
    for name in ("toys.py", "levels.py"):
        shutil.copy(TESTS / name, "code")
    old = quick_train("levels:Levels", "old", 300).path
    settings = {"agent.loss": "levels:doubled", "eval.kwargs.level": 3, "checkpoint.keep_every_steps": 500}
    settings |= {"eval.every_steps": 500}
    submit = [RAY, "job", "submit", "--address", "http://127.0.0.1:8265", "--working-dir", "code", "--"]
    train = ["rainbowx", "train", "levels:Levels", "--ray", "auto", "--from", old, "--callback", "levels:climb"]
    words = [*cluster.hosts.on(0), *submit, *train, "--steps", "1e9", *sets(LEISURELY | settings)]
    folder = cluster.folder / "rainbowx/runs/levels"  # and not in the working folder, which Ray deletes
    watch = Watch(folder, spawn(*words, variables=cluster.variables))
    wanted = {"loss/reward", "eval_info/level"}
    watch.until(lambda: watch.folder.kept_steps() and watch.row.keys() >= wanted, seconds=180)
    (folder / "enough").touch()
    assert "Stopped by a callback" in (output := watch.command.succeeds()) and str(folder) in output
    assert (watch.row["info/level"], watch.row["eval_info/level"]) == (7, 3)


PRETENDING = """
import time
import rainbowx.cli
from rainbowx.launch.ray import cluster

plan, cluster.PLACEMENT_SECONDS = cluster.RayCluster._plan_resources, 3
def reserve_a_card(self):
    options = plan(self)
    for role, share in {"learner": 0.5, "actor": 0.25, "evaluator": 0.25}.items():
        options[role] |= {"num_gpus": share, "num_cpus": 0}
    return options
cluster.RayCluster._plan_resources = reserve_a_card

start = cluster.RayCluster.start
def lose_the_race(self, job):
    while job.identity.restarts and job.name == "learner" and not all(
        self.handles[name].placed for name in ("actor-0", "actor-1", "evaluator")
    ):
        time.sleep(0.1)
    return start(self, job)
cluster.RayCluster.start = lose_the_race
rainbowx.cli.main()
"""


def test_waiting_actors_do_not_keep_a_restarted_learner_from_the_card(cluster, spawn):
    """Ray is told of a card that is not there. The roles reserve it as for actor.device=cuda, and use the CPU."""
    cluster.hosts.power_off(1)
    cluster.start(1, "--address", cluster.address, "--num-cpus=1", "--num-gpus=1")
    shutil.copy(TESTS / "toys.py", "mine.py")
    words = ["train", "mine:Bandit-v0", "--out", "run", "--steps", "1e9", "--actors", 2, "--device", "cpu", *SETTINGS]
    driver = [*cluster.hosts.on(0), sys.executable, "-c", PRETENDING, *words, "--ray", cluster.address]
    watch = Watch("run", spawn(*driver, variables=cluster.variables))
    watch.advances()
    watch.kill("learner")
    watch.advances()
    assert "made room for the learner" in watch.events


def test_without_a_cluster_the_error_says_how_to_start_one(cluster, spawn, tmp_path):
    alone = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]  # where the tests' own cluster cannot be seen
    command = spawn(*alone, *RAINBOWX, "train", "CartPole-v1", "--ray", "auto", variables={"RAY_TMPDIR": str(tmp_path)})
    assert command.wait() == 1 and "To start one: ray start --head" in command.output


def test_without_redis_the_error_says_how_to_get_it(cli):
    command = cli("train", "CartPole-v1", "--ray", "auto", variables={"PATH": ""})
    assert command.wait() == 1 and "apt install redis-server" in command.output
