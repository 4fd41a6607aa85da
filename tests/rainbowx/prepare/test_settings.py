import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box

import rainbowx
import toys
from rainbowx.prepare.asked import Asked, parse_assignments, read_file
from rainbowx.prepare.hardware import survey
from rainbowx.prepare.run import new_run
from rainbowx_core import machine
from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import RunFolder
from rigs import free_port, quick_train


def resolve(*assignments, file="", env="CartPole-v1"):
    Path("settings.toml").write_bytes(file if isinstance(file, bytes) else file.encode())
    typed = {"env.id": env} | parse_assignments(assignments)
    return new_run(Asked(typed, read_file("settings.toml")), survey).settings


def test_later_sources_win():
    settings = resolve("agent.name=multistep", "agent.gamma=0.5", file="[agent]\ngamma = 0.7\nn_step = 5")
    assert (settings.agent.gamma, settings.agent.n_step, settings.agent.noisy) == (0.5, 5, False)


@pytest.mark.parametrize("count", ["1e5", "100_000", "100000.0", '"1e5"', '"100000"'])
def test_a_file_as_people_save_it_means_the_same(count):
    assert resolve(file=f"\ufeff# mine\r\n[replay]\r\ncapacity = {count}  \r\n") == resolve("replay.capacity=100000")


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("CartPole-v1", "classic"),
        ("Blackjack-v1", "tabular"),
        ("minigrid:MiniGrid-Empty-5x5-v0", "tabular"),
        pytest.param("LunarLander-v3", "classic", marks=pytest.mark.skipif(not find_spec("Box2D"), reason="no Box2D")),
        ("Pendulum-v1", "shaped"),
        ("MinAtar/Breakout-v1", "grid"),
        ("ms_pacman", "atari-cpu"),
        ("ALE/Pong-v5", "atari-cpu"),
    ],
)
def test_the_preset_follows_from_the_environment(env, preset):
    wrapper = {
        "minigrid:MiniGrid-Empty-5x5-v0": '"minigrid.wrappers:ImgObsWrapper"',
        "Pendulum-v1": '{id = "gymnasium.wrappers:DiscretizeAction", kwargs = {bins = 3}}',
    }.get(env, "")
    assert resolve(f"env.wrappers=[{wrapper}]", "learner.device=cpu", env=env).run.preset == preset


def test_a_discount_or_a_way_of_exploring_that_is_asked_for_is_not_mixed_with_the_presets():
    agents = [resolve(*asked, env="FrozenLake-v1").agent for asked in ([], ["agent.gamma=0.99"], ["agent.name=dqn"])]
    assert [(agent.gamma_at(0), agent.bursts) for agent in agents] == [(0.9, 0.05), (0.99, 0.05), (0.9, 0)]
    # Half way, the horizon is the geometric mean of 10 and 100.
    assert [1 / (1 - agents[0].gamma_at(steps)) for steps in (30_000, 10**6)] == pytest.approx([1000**0.5, 100])
    assert resolve("agent.first_gamma=0.5", env="FrozenLake-v1").agent.gamma_at(0) == 0.5
    with pytest.raises(RainbowxError, match=r"agent\.gamma_steps is 0"):
        resolve("agent.first_gamma=0.5", "agent.gamma=0.99", env="FrozenLake-v1")


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("None", None),
        ("(3, 4)", (3, 4)),
        ("[None, True]", [None, True]),
        ('"None"', "None"),
        ("1,2", "1,2"),
        ("(a)", "(a)"),
    ],
)
def test_a_value_may_be_typed_as_in_python(typed, value):
    assert parse_assignments([f"env.kwargs.x={typed}"]) == {"env.kwargs.x": value}


def test_unclipped_rewards_never_meet_a_fixed_support():
    assert resolve("run.preset=atari", env="pong").agent.support == (-10, 10)
    assert resolve("run.preset=atari", "env.clip_rewards=False", env="pong").agent.support == "auto"


def test_the_defaults_fit_the_machine(monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 10**9)
    monkeypatch.setattr(machine, "cores", lambda: 16)
    settings = resolve("learner.device=cpu", env="pong")
    assert 100_000 < settings.replay.capacity < 400_000
    assert settings.actor.count > 1 and settings.actor.count + settings.learner.threads == 16


def test_more_actors_divide_the_environments_unless_asked_otherwise(monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 10**10)
    assert [resolve(f"actor.count={count}").actor.envs for count in (1, 4, 40)] == [16, 4, 1]
    assert resolve("actor.count=4", "actor.envs=7").actor.envs == 7
    monkeypatch.setattr("rainbowx_actors.envs.probe.SLOW_MAKE_SECONDS", 0)  # as on a busy machine
    assert resolve("actor.count=4", env="pong").actor.envs == 16


def test_an_environment_that_waits_gets_more_actors_than_cores(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    actor = resolve("env.kwargs.seconds=0.05", env="toys:Bandit-v0").actor
    assert (actor.count, actor.envs) == (8, 2)


def test_the_head_follows_the_preset_unless_the_agent_or_a_key_names_it():
    asked = ([], ["agent.name=c51"], ["agent.atoms=11"], ["agent.name=iqn"], ["run.preset=grid"])
    heads = [resolve(*assignments).agent.head for assignments in asked]
    assert heads == ["quantile", "categorical", "categorical", "implicit", "categorical"]
    with pytest.raises(rainbowx.RainbowxError, match=r"agent\.quantiles would have no effect"):
        resolve("agent.quantiles=4", "run.preset=atari", env="pong")


def test_the_defaults_hold_a_very_large_image(monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 8 * 10**9)
    shape = (1080, 1920, 3)
    monkeypatch.setitem(toys.SIGNALS, "hd", (Box(0, 255, shape, np.uint8), lambda side: np.zeros(shape, np.uint8)))
    settings = resolve("env.kwargs.kind=hd", "learner.device=cpu", env="toys:Signal")
    assert settings.replay.min_size < settings.replay.capacity < 1000


def test_cores_respect_a_quota(monkeypatch):
    monkeypatch.setattr(machine, "_cgroup_numbers", lambda *files: [50_000, 100_000])
    assert machine.cores() == 1


def test_a_runs_config_is_taken_back_and_yields_to_a_named_agent():
    wrappers = ["toys:Doubled", {"id": "toys:Doubled", "kwargs": {"factor": 5}}]
    first = quick_train(
        "toys:Bandit-v0", "a", 300, {"env.kwargs.payouts": [1, 1], "env.wrappers": wrappers, "agent.atoms": 9}
    )
    assert first.best_return == 10
    again = rainbowx.train(config="a/config.toml", out="b", serial=True, quiet=True)
    assert RunFolder(again).read_start()[0] == RunFolder(first).read_start()[0]
    assert not resolve("agent.name=dqn", file=Path("a/config.toml").read_text(), env="toys:Bandit-v0").agent.noisy


@pytest.mark.parametrize(
    ("assignments", "options", "message"),
    [
        ([], {"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ([], {"env": "LunarLander-v2"}, "Did you mean 'LunarLander-v3'"),
        ([], {"env": "Pong"}, "Did you mean 'pong'"),
        ([], {"env": "nowhere:Thing-v0"}, "No module named 'nowhere'"),
        (["agent.bins=20000"], {"env": "Pendulum-v1"}, "20,000 values in all"),
        (["agent.gama=0.9"], {}, "Did you mean 'agent.gamma'"),
        (["batch_size=9"], {}, "Did you mean 'learner.batch_size'"),
        (["agent.name=rainbo"], {}, "Did you mean 'rainbow'"),
        (["run.preset=atar"], {}, "Did you mean 'atari'"),
        (["agent.gamma"], {}, "SECTION.KEY=VALUE"),
        (["agent.gamma=1.5"], {}, "agent.gamma cannot be 1.5"),
        (["agent.gamma=nan"], {}, "agent.gamma cannot be nan"),
        (["replay.capacity=1.5"], {}, "replay.capacity cannot be 1.5"),
        (["replay.capacity=500"], {}, "warm-up.* above replay.capacity"),
        (["replay.capacity=1e12"], {}, "needs about [0-9,.]+ GB"),
        (["learner.device=cuda:99"], {}, "not available"),
        (["agent.name=dqn", "agent.atoms=11"], {}, "agent.atoms would have no effect"),
        (["env.terminal_on_life_loss=true"], {}, "not an Atari game"),
        (["env.kwargs.colour=3"], {}, "colour"),
        (["agent.torso=toys:Doubled"], {}, "torso 'toys:Doubled'"),
        (['env.wrappers=["toys:Doubled"]'], {"env": "pong"}, "takes no wrappers"),
        ([], {"file": "[agnt]\ngamma = 1"}, "Did you mean 'agent.gamma'"),
        ([], {"file": "[agent]\ngamma = 0,9"}, "not valid TOML.*line 2"),
        ([], {"file": "[agent]".encode("utf-16")}, "Save it as UTF-8"),
        (["env.kwargs.fault=raise", "env.kwargs.after=3"], {"env": "toys:Faulty"}, "ValueError: the gearbox"),
        (["env.kwargs.fault=reward", "env.kwargs.after=3"], {"env": "toys:Faulty"}, "reward of NaN"),
        (["env.kwargs.fault=observation", "env.kwargs.after=3"], {"env": "toys:Faulty"}, "observation holds NaN"),
        (["env.kwargs.fault=shape", "env.kwargs.after=3"], {"env": "toys:Faulty"}, r"shape \(2,\)"),
        (["env.kwargs.fault=old_api", "env.kwargs.after=3"], {"env": "toys:Faulty"}, "terminated, truncated"),
    ],
)
def test_bad_input_is_refused_with_its_cause(assignments, options, message):
    with pytest.raises(RainbowxError, match=message):
        resolve(*assignments, **options)


def test_a_function_must_make_a_new_environment_each_time():
    env = toys.Bandit()
    with pytest.raises(RainbowxError, match="same object"):
        quick_train(lambda: env, "run")


def test_an_unreachable_redis_fails_without_a_folder_or_the_password(cli):
    command = cli("train", "CartPole-v1", "--redis", f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert command.wait() == 1
    assert "Cannot reach Redis at redis://127.0.0.1" in command.output
    assert "hunter2" not in command.output and "Traceback" not in command.output
    assert not Path("runs").exists()


@pytest.mark.parametrize("words", [["--help"], ["train", "CartPole-v1", "--set", "agent.gama=1"]])
def test_help_and_mistakes_need_neither_torch_nor_ray(words):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rainbowx", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "ray", "numba"}
