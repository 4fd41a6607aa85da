"""What follows from the hardware, and what a resume keeps."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import rainbowx
import toys
from rainbowx.prepare.derive import derive
from rainbowx.prepare.hardware import Hardware
from rainbowx_actors.envs.probe import Probe
from rainbowx_agent.devices import Device
from rainbowx_core import machine
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.spec import Leaf, Spec
from rigs import SMALL, Watch, quick_train

H100 = Device("cuda:0", "H100", 80 * 10**9)
PONG = Probe(Spec((Leaf((), "image", "uint8", (84, 84)),), 6), True, 4e-4, False, 100)
SLOW = Probe(Spec((Leaf((), "vector", "float32", (8,)),), 4), False, 0.01, False, 30)


def shares(probe, layout, cores, device=H100, **asked):
    asked = {"env.id": "any"} | {key.replace("_", "."): value for key, value in asked.items()}
    settings = derive(asked, probe, Hardware(layout, cores, min(cores, 16), 64 * 10**9, device)).settings
    return settings.actor.count, settings.actor.envs, settings.learner.threads


@pytest.mark.parametrize(("layout", "cores"), [("processes", 16), ("processes", 2), ("cluster", 200), ("serial", 16)])
def test_atari_100k_has_two_environments_on_any_hardware(layout, cores):
    actors, envs, _ = shares(PONG, layout, cores, run_preset="atari-100k")
    assert actors * envs == 2


def test_the_cores_are_shared_by_the_layout():
    assert shares(PONG, "processes", 16) == (14, 16, 1)
    assert shares(PONG, "processes", 16, Device()) == (3, 16, 13)  # 24,000 samples/s need 4,000 steps/s
    assert shares(PONG, "processes", 2, Device()) == (1, 16, 1)
    assert shares(PONG, "processes", 2, Device(), run_preset="atari") == (1, 16, 2)
    assert shares(PONG, "cluster", 100, Device()) == (92, 16, 8)
    assert shares(SLOW, "processes", 10) == (8, 2, 1)
    assert shares(SLOW, "cluster", 100, actor_count=2) == (2, 8, 1)


def test_atari_gets_the_large_network_on_a_gpu_and_the_small_one_on_a_cpu():
    machines = [Hardware("processes", 16, 16, 64 * 10**9, device) for device in (H100, Device())]
    chosen = [derive({"env.id": "any"}, PONG, hardware) for hardware in machines]
    assert [each.settings.agent.convolutions for each in chosen] == ["nature", "slim"]
    moved = derive({}, PONG, machines[1], kept=chosen[0].recipe)
    assert moved.settings.agent == chosen[0].settings.agent


def test_a_learner_that_starts_no_actors_divides_nothing():
    assert shares(SLOW, "joined", 10)[:2] == (1, 16)
    assert shares(SLOW, "joined", 10, actor_count=4)[1] == 16


def test_more_actors_than_the_memory_holds_are_refused():
    with pytest.raises(rainbowx.RainbowxError, match=r"1,000 actors need over 100\.0 GB.*--actors"):
        shares(SLOW, "processes", 2, actor_count=1000)


def actors_after_resume(**options):
    steps = Watch("run").summary["env_steps"] + 1
    actor = RunFolder(rainbowx.resume("run", steps=steps, serial=True, quiet=True, **options)).read_start()[0].actor
    return actor.count, actor.envs


def test_a_resume_keeps_the_actors_that_were_asked_for(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    quick_train("toys:Bandit-v0", "run", 300, actors=16)
    before = Path("run/config.toml").read_text()
    assert actors_after_resume() == (16, 1)
    assert Path("run/config.toml").read_text() == before.replace("steps = 300", "steps = 305")
    assert [actors_after_resume(actors=3), actors_after_resume(), actors_after_resume(actors=1)] == [
        (3, 6),
        (3, 6),
        (1, 16),
    ]
    manifest = json.loads(Path("run/run.json").read_text())
    assert manifest["asked"].keys() == {*SMALL, "env.id", "actor.count", "run.steps"}
    assert manifest["fitted"] == {"actor.envs": 16}


def test_a_resume_derives_again_only_what_followed_from_the_hardware(monkeypatch):
    """It was begun as eight waiting actors, on a machine whose memory limited the replay."""
    with monkeypatch.context() as small:
        small.setattr(machine, "available_memory", lambda: 10**9)
        small.setattr("rainbowx.launch.execute.run_to_end", lambda *arguments: 1 / 0)
        small.setattr("rainbowx_core.sizing.service_bytes", lambda settings, *_: settings.replay.capacity * 10**4)
        with pytest.raises(ZeroDivisionError):  # the folder is made, and no worker need start
            rainbowx.train("toys:Bandit-v0", out="run", settings={"env.kwargs.seconds": 0.02}, quiet=True)
    first = RunFolder("run").read_start()[0]
    assert first.actor.count * first.actor.envs >= 16 > first.actor.envs and first.replay.capacity < 60_000
    second = RunFolder(rainbowx.resume("run", minutes=1e-6, serial=True, quiet=True)).read_start()[0]
    assert (second.actor.count, second.actor.envs) == (1, 16)
    assert (second.replay, second.agent) == (first.replay, first.agent)


def test_a_value_that_was_edited_in_the_config_is_kept():
    quick_train("toys:Bandit-v0", "run", 300)
    Path("run/config.toml").write_text(Path("run/config.toml").read_text().replace("envs = 16", "envs = 5"))
    assert [actors_after_resume(), actors_after_resume(actors=2)] == [(1, 5), (2, 5)]


ARGUMENTS = {"a": None, "b": (3, (4.5, None)), "c": [None, {"d": (), "e": -math.inf}], "f": {1: "x"}, "g": "None"}


class Particular(toys.Bandit):
    def __init__(self, **arguments):
        super().__init__()
        assert arguments == ARGUMENTS


def wrapper(env, factor):
    assert factor == (2, None)
    return env


def test_arguments_reach_every_copy_of_the_environment_as_they_were_given():
    settings = SMALL | {"env.kwargs": ARGUMENTS}
    settings["env.wrappers"] = [{"id": "test_derive:wrapper", "kwargs": {"factor": (2, None)}}]
    first = rainbowx.train("test_derive:Particular", out="run", steps=300, settings=settings, quiet=True)
    assert first.restarts == 0 and first.best_return is not None
    assert rainbowx.resume("run", steps=600, serial=True, quiet=True).env_steps >= 600
    assert json.dumps(rainbowx.evaluate("run", episodes=2))
    assert rainbowx.train(config="run/config.toml", out="again", steps=100, serial=True, quiet=True).env_steps


@pytest.mark.parametrize("value", [object(), np.zeros(2), (1, print), math.nan, {"$python": "print(1)"}])
def test_an_argument_that_cannot_be_stored_is_refused_before_a_folder_is_made(value):
    with pytest.raises(rainbowx.RainbowxError, match=r"env\.kwargs\.payouts cannot be"):
        quick_train("toys:Bandit-v0", "run", settings={"env.kwargs.payouts": value})
    assert not Path("run").exists()
