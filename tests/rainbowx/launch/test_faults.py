"""Real processes, really killed."""

import os
import signal
from pathlib import Path

import pytest

import rainbowx
from rainbowx.launch.process import Exit
from rainbowx.launch.supervisor import Supervisor
from rainbowx.transports.redis import connect
from rainbowx_core.messages import Identity
from rigs import LEISURELY, SMALL, Watch, is_running, sets, until

STEADY = LEISURELY | {"checkpoint.every_seconds": 1}


@pytest.fixture
def training(cli):
    def start(*words, env="toys:Bandit", settings=STEADY, out="run"):
        return Watch(out, cli("train", env, "--out", out, "--steps", "1e9", *sets(settings), *words))

    return start


def stop(watch, number=signal.SIGINT):
    family = watch.command.family()
    watch.command.process.send_signal(number)
    status = watch.command.wait()
    until(lambda: not any(map(is_running, family)), what="the end of every worker")
    return status


def test_training_survives_the_loss_of_every_role_and_of_redis(training, redis):
    watch = training("--redis", redis.url, "--actors", 1)
    watch.advances()
    for name in ("actor-0", "evaluator", "replay", "learner"):
        watch.until(lambda: "Checkpoint" in watch.events)
        before = watch.row
        watch.kill(name)
        assert watch.row["replay_size"] >= before["replay_size"] and watch.row["updates"] > 0
        watch.advances()
    redis.kill()
    watch.until(lambda: watch.row["bottleneck"] == "transport")
    redis.start()
    watch.kill("actor-0")  # its successor needs the weights that Redis has lost
    watch.advances()
    assert stop(watch) == 0
    assert watch.summary["restarts"] == 5 and watch.summary["env_steps"] == watch.row["replay_size"]
    assert all(0 < connect(redis.url).ttl(key) <= 60 for key in connect(redis.url).scan_iter())


def test_a_suspended_role_holds_the_others_back_and_each_has_one_thread(training):
    watch = training("--actors", 2)
    watch.advances()
    for name in ("learner", "replay"):
        worker = watch.worker(name)
        worker.suspend()
        watch.until(lambda name=name: not watch.roles[name]["alive"], "silence")
        steps, seconds = watch.row["env_steps"], watch.row["wall_seconds"]
        watch.until(lambda seconds=seconds: watch.row["wall_seconds"] > seconds + 1.5)
        assert watch.row["env_steps"] == steps and watch.row["bottleneck"] == name
        assert watch.row["block_queue"] == 2 and watch.row["request_queue"] <= 4 and watch.row["reply_queue"] <= 4
        worker.resume()
        watch.advances()
    # Besides the one that works: the watch on the launcher, and the snapshot's writer.
    assert max(worker.num_threads() for worker in watch.command.family()) <= 3
    listening = [
        c.laddr.ip
        for p in [watch.command.process, *watch.command.family()]
        for c in p.net_connections()
        if c.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    watch.worker("learner").suspend()
    assert stop(watch, signal.SIGTERM) == 0
    assert watch.summary["stop_reason"] == "interrupted"
    assert rainbowx.load("run", "latest").origin["updates"] == watch.summary["updates"]


def arguments(processes):
    return [word for process in processes for word in process.cmdline()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["start", "warm-up", "back-pressure"])
def test_the_launchers_end_leaves_no_orphans_and_a_run_that_resumes(training, moment, number):
    changes = {"warm-up": {"replay.min_size": 150_000}, "back-pressure": {"replay.samples_per_insert": 1e5}}
    watch = training(settings=STEADY | changes.get(moment, {}))
    watch.until(lambda: len(watch.command.family()) >= 5 if moment == "start" else watch.row.get("env_steps"))
    if moment == "back-pressure":
        watch.until(lambda: watch.row["block_queue"] == 2 and watch.row["updates"])
    scratch = Path(watch.until(lambda: [word for word in arguments(watch.command.family()) if "/rainbowx-" in word])[0])
    steps = watch.row.get("env_steps", 0)
    assert stop(watch, number) == (0 if number == signal.SIGINT else -signal.SIGKILL)
    assert not scratch.exists()
    assert rainbowx.resume("run", minutes=0.001, serial=True, quiet=True).restored_transitions >= steps


def test_a_crash_loop_ends_the_run_with_the_environments_own_message(training):
    watch = training(env="toys:Faulty", settings=SMALL | {"env.kwargs.fault": "raise"})
    cause = "ValueError: the gearbox [/jammed]"
    assert watch.command.wait() == 1
    assert (
        "3 times in a row" in watch.command.output.splitlines()[-1] and cause in watch.command.output.splitlines()[-1]
    )
    assert watch.summary["stop_reason"] == "error" and cause in watch.summary["error"]
    assert all(abs(value) < 2 for value in rainbowx.load("run", "latest").q_values([0.0]))


def test_a_worker_that_is_always_killed_at_once_is_a_crash_loop_too():
    class Doomed:
        def poll(self):
            return Exit("It was killed by SIGKILL.", own_fault=False)

    events = []
    supervisor = Supervisor(lambda identity: Doomed(), events.append)
    supervisor.add([Identity("learner")])
    with pytest.raises(rainbowx.RainbowxError, match=r"learner failed 10 times in a row\. It was killed"):
        for _ in range(20):
            supervisor.advance()
    assert len(events) == 9


def test_a_hung_environment_is_noticed_and_replaced(training):
    settings = {"env.kwargs.fault": "hang", "env.kwargs.once": os.path.abspath("hung"), "actor.stall_seconds": 2}
    watch = training(env="toys:Faulty", settings=LEISURELY | settings)
    watch.until(lambda: "actor.stall_seconds" in watch.events)
    watch.advances()
    assert stop(watch) == 0


def test_single_roles_start_in_any_order_share_a_redis_and_refuse_doubles(training, cli, redis):
    def role(name, *words):
        return cli(name, "--redis", redis.url, *words)

    early = [role(name, "--run", "mine") for name in ("evaluator", "actor", "replay")]
    other = training("--redis", redis.url, "--set", "env.kwargs.payouts=[-7,-7]", out="other")
    words = ["toys:Bandit", "--out", "mine", *sets(STEADY | {"env.kwargs.payouts": [3, 3]})]
    mine = Watch("mine", role("learner", *words))
    mine.advances()
    other.advances()
    assert (mine.row["train_return"], other.row["train_return"]) == (3, -7)
    assert stop(other) == 0

    doubles = [role("learner", *words), role("learner"), role("replay"), role("learner", *words, "--seed", 5)]
    for double, message in zip(
        doubles, ("one learner", "already has a learner", "already has its replay", "run.seed is 0"), strict=True
    ):
        assert double.wait() == 1 and message in double.output, double.output

    # The learner's whole container dies. The others stay, and the replay with them.
    replay, size = mine.worker("replay"), mine.row["replay_size"]
    assert stop(mine, signal.SIGKILL) == -signal.SIGKILL
    mine.command = role("learner", *words)
    mine.until(lambda: mine.row["launch"] == 1)
    mine.advances()
    assert mine.worker("replay") == replay and mine.row["replay_size"] > size

    assert stop(mine) == 0
    role("learner", *words, "--steps", mine.summary["env_steps"] + 500).succeeds()
    assert [command.wait() for command in early] == [0, 0, 0]
    assert mine.summary["stop_reason"] == "steps" and mine.summary["best_return"] == 3
