"""Environments that are slow, heavy, fragile or scarce."""

import os
import signal
import time
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path

import pytest

import rainbowx
import toys
from rainbowx.launch import process
from rainbowx.launch.errands import Errand
from rainbowx.launch.jobs import ErrandSpec, WorkerSpec
from rainbowx.launch.process import Exit
from rainbowx.launch.supervisor import Supervisor
from rainbowx.transports.embedded import EmbeddedServer
from rainbowx_actors.camera import Camera
from rainbowx_agent.network import Network
from rainbowx_core import pulse
from rainbowx_core.messages import Clip, Evaluation, Event, Identity, Stamp, Watcher, Weights
from rainbowx_core.pulse import Call, Pulse, Watchdog
from rainbowx_core.run_folder import read_records
from rainbowx_core.transport import Channel
from rigs import SMALL, TESTS, Roles, Watch, quick_train, sets, until

OFTEN = {"eval.every_steps": 300, "eval.episodes": 2}


def simulator(**arguments):
    return {f"env.kwargs.{name}": value for name, value in ({"book": os.path.abspath("book")} | arguments).items()}


def calls():
    return [line.split()[0] for line in Path("book").read_text().splitlines()] if Path("book").exists() else []


def open_copies():
    """After each call."""
    return list(accumulate({"make": 1, "close": -1}.get(call, 0) for call in calls()))


def test_each_call_is_timed_alone_and_only_while_someone_looks(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(pulse, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    beats = Pulse()
    watchdog = Watchdog(beats, stall_seconds=5)

    def wait(seconds, step=0.25):
        verdicts = [watchdog.look()]
        for _ in range(int(seconds / step)):
            clock[0] += step
            verdicts.append(watchdog.look())
        return verdicts[-1]

    for _ in range(16):
        beats.beat(Call.RESET)
        assert wait(4) is None
    assert watchdog.news() == "Waiting for the environment's reset()." and watchdog.news() is None
    beats.beat(Call.STEP)
    assert wait(3600, step=3600) is None  # the watcher was suspended
    assert "The environment's step() hung for 5 s" in wait(5)


def test_slow_resets_are_no_hang_and_a_clean_end_closes_every_copy(cli):
    slow = simulator(seconds={"reset": 0.2, "close": 0.35}, length=30)
    settings = SMALL | slow | {"actor.stall_seconds": 1, "actor.envs": 8, "eval.episodes": 1}
    output = cli("train", "toys:Simulator", "--out", "run", "--steps", 400, "--actors", 1, *sets(settings)).succeeds()
    assert Watch("run").summary["restarts"] == 0 and Watch("run").summary["episodes"] == 8, output
    assert max(open_copies()) == 9 and open_copies()[-1] == 0


@pytest.mark.parametrize(
    ("serial", "call", "fault", "cause"),
    [
        (False, "make", "hang", r"constructor hung for 1 s"),
        (True, "reset", "hang", r"reset\(\) hung for 1 s"),
        (False, "step", 3, r"exited with status 3 in the environment's step\(\)"),
    ],
)
def test_a_fault_in_the_first_trial_is_an_error_that_names_the_call(serial, call, fault, cause, monkeypatch):
    monkeypatch.setattr(pulse, "LEAST_SECONDS", 1)
    settings = simulator(call=call, fault=fault) | {"actor.stall_seconds": 1}
    with pytest.raises(rainbowx.RainbowxError, match=cause):
        rainbowx.train("toys:Simulator", settings=settings, serial=serial, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("call", "fault", "after", "cause"),
    [("make", "hang", 3, "constructor hung for 1 s"), ("step", 3, 1, "status 3"), ("step", 0, 1, "status 0")],
)
def test_a_workers_environment_is_blamed_for_its_faults(call, fault, after, cause, monkeypatch, tmp_path):
    """So it is restarted, and not without end."""
    monkeypatch.setattr(pulse, "LEAST_SECONDS", 1)
    roles, server = Roles("toys:Simulator", simulator() | {"actor.stall_seconds": 1}), EmbeddedServer()
    roles.plan.settings["env"]["kwargs"] |= {"call": call, "fault": fault, "after": after}
    roles.channel = Channel(server, "run")
    roles.publish(Network(roles.settings, roles.spec))
    job = WorkerSpec(
        "run", roles.plan, Identity("actor"), None, None, (str(TESTS),), connection=server.connect().detach()
    )
    ended = until(process.WorkerProcess(job, tmp_path, tmp_path / "log").poll)
    assert cause in ended.cause and ended.own_fault and not (ended.fatal or ended.clean) and ended.worked_seconds < 60
    assert fault != "hang" or open_copies()[-1] == 0


def test_a_long_life_spent_hanging_is_not_a_healthy_one():
    class Hung:
        def poll(self):
            return Exit("It hung.")

    supervisor = Supervisor(lambda identity: Hung(), lambda event: None)
    supervisor.add([Identity("actor")])
    with pytest.raises(rainbowx.RainbowxError, match="actor-0 failed 3 times in a row"):
        for _ in range(5):
            supervisor.workers[0].started -= 1000
            supervisor.advance()


@pytest.mark.parametrize("serial", [True, False])
def test_one_licence_serves_training_and_evaluation(serial):
    settings = SMALL | OFTEN | simulator(licensed=True) | {"env.max_instances": 1}
    result = rainbowx.train("toys:Simulator", steps=1500, settings=settings, serial=serial, quiet=True, port=0)
    evaluations = read_records(result.path / "evaluations.jsonl")
    assert len(evaluations) >= 4 and evaluations[-1]["updates"] == result.updates and result.best_return == 5
    assert result.restarts == 0 and result.episodes == result.env_steps // 5  # no episode was broken off
    assert rainbowx.evaluate(result, episodes=3)["mean_return"] == 5 and max(open_copies()) == 1


def test_an_episode_that_never_ends_gives_way_to_evaluation_and_counts_as_none():
    settings = OFTEN | simulator(length=0) | {"env.max_instances": 1, "eval.max_episode_steps": 20}
    result = quick_train("toys:Simulator", "run", 1500, settings | {"agent.gamma": 0.5})
    assert len(read_records(result.path / "evaluations.jsonl")) >= 4 and result.episodes == 0
    assert result.policy().q_values([0.0]) == pytest.approx([1, 2], abs=0.25)


@pytest.mark.parametrize(("limit", "actors", "enabled"), [(2, None, True), (7, 4, True), (3, None, False)])
def test_no_more_copies_exist_than_are_allowed(limit, actors, enabled):
    settings = {key: value for key, value in SMALL.items() if enabled or not key.startswith("eval.")}
    settings |= simulator() | {"env.max_instances": limit, "eval.enabled": enabled}
    result = rainbowx.train("toys:Simulator", steps=600, settings=settings, actors=actors, serial=True, quiet=True)
    assert max(open_copies()) == {2: 2, 7: 5, 3: 3}[limit] and (result.best_return is not None) == enabled
    assert result.policy().origin["weights"] == ("best" if enabled else "latest")
    rainbowx.resume(result, steps=700, serial=True, quiet=True)
    assert max(open_copies()) <= limit


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"env.max_instances": 2, "actor.count": 2}, r"env.max_instances is 2, too few for actor.count \(2\)"),
        ({"eval.enabled": False, "run.until_return": 1}, "eval.enabled is false"),
        ({"env.kwargs.licensed": True}, "set env.max_instances"),
    ],
)
def test_what_cannot_work_with_few_copies_says_why(settings, cause):
    with pytest.raises(rainbowx.RainbowxError, match=cause):
        rainbowx.train("toys:Simulator", steps=100, settings=simulator() | settings, serial=True, quiet=True)


def test_one_object_cannot_serve_two_roles():
    env = toys.Bandit()
    with pytest.raises(rainbowx.RainbowxError, match="same object twice"):
        quick_train(lambda: env, "run", settings={"actor.envs": 1, "eval.episodes": 1})


def test_a_slow_constructor_is_called_seldom():
    result = quick_train("toys:Simulator", "run", 300, simulator(seconds={"make": 0.6}))
    assert Counter(calls())["make"] == 1 + 4 + 1 and "s to make, and the run waits" in Watch(result).events


def test_evaluation_is_a_small_part_of_a_costly_environments_steps():
    settings = simulator(seconds={"step": 0.0006}, length=20) | {"replay.samples_per_insert": 1}
    result = rainbowx.train("toys:Simulator", steps=8000, settings=settings, serial=True, quiet=True)
    assert len(read_records(result.path / "evaluations.jsonl")) >= 3
    assert Counter(calls())["step"] < 1.2 * result.env_steps


def test_the_share_of_evaluation_is_of_the_whole_run():
    each_plays_20 = {"eval.episodes": 2, "eval.min_steps": 0, "eval.max_episode_steps": 10}
    roles = Roles("toys:Simulator", simulator(length=10) | each_plays_20 | {"eval.share": 0.1, "eval.every_steps": 50})
    evaluator, network, evaluated = roles.make("evaluator"), Network(roles.settings, roles.spec), []
    for steps in [150, 700, 720, *range(750, 1250, 50)]:
        roles.publish(network, env_steps=steps)
        if evaluator.take_due_weights():
            evaluated.append(steps)
            while evaluator.under_way:
                evaluator.step(0)
            roles.channel.receive([Evaluation])
    assert evaluated == [700, 750, 800, 850, 900, 1000, 1200]


def test_the_first_evaluation_does_not_wait_for_many_long_episodes_to_end():
    """Each of 200 environments has played 100 steps, so four such episodes are well within a tenth of them all."""
    many = {"actor.count": 10, "actor.envs": 20, "eval.episodes": 4, "eval.min_steps": 0, "eval.share": 0.1}
    roles = Roles(toys.Endless, many)
    roles.publish(Network(roles.settings, roles.spec), env_steps=20_000)
    assert roles.make("evaluator").take_due_weights()


def test_a_serial_run_shows_its_status_and_heeds_sigterm_while_it_evaluates(cli):
    slow = simulator(seconds={"step": 0.004}, length=0) | {"actor.envs": 1, "eval.episodes": 1}
    settings = SMALL | slow | {"eval.every_steps": 200, "eval.max_episode_steps": 10**6}
    watch = Watch("run", cli("train", "toys:Simulator", "--serial", "--out", "run", *sets(settings)))
    watch.until(lambda: watch.row and calls().count("make") == 3)
    watch.until(lambda: Counter(calls())["step"] > watch.row["env_steps"] + 600)
    seconds = watch.row["wall_seconds"]
    watch.until(lambda: watch.row["wall_seconds"] > seconds)
    watch.command.process.send_signal(signal.SIGTERM)
    watch.command.succeeds()
    assert watch.summary["stop_reason"] == "interrupted" and open_copies()[-1] == 0


def test_a_serial_runs_last_evaluation_comes_before_any_environment_is_closed():
    quick_train("toys:Simulator", "run", 300, simulator())
    assert calls()[-26:] == ["close"] * 26


class Unfilmable(toys.Bandit):
    def __init__(self, render_mode=None):
        super().__init__()

    def render(self):
        os.kill(os.getpid(), signal.SIGSEGV)


def test_a_crash_in_filming_ends_only_the_filming():
    roles = Roles("test_simulators:Unfilmable")
    weights = Weights(Stamp("", 1, 1), Network(roles.settings, roles.spec).pack())
    job = partial(ErrandSpec, "film", roles.plan.settings, roles.spec, (str(TESTS), str(Path(__file__).parent)), None)
    with closing(Camera(roles.channel, lambda *what: Errand(job(True, *what), Clip))) as camera:
        camera.offer(weights, 1)
        assert not camera.upkeep()  # nobody watches
        roles.channel.publish(Watcher(time.time()))
        camera.offer(weights, 1)
        until(lambda: not camera.upkeep())
    assert "SIGSEGV in the environment's render()" in roles.channel.receive([Event]).text
