"""Held-out evaluation, warm starts, and changes on a resume."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from gymnasium.wrappers import TimeLimit

import levels
import rainbowx
import toys
from rainbowx import RainbowxError
from rainbowx_core.run_folder import RunFolder, read_records
from rigs import SMALL, TESTS, Watch, command, quick_train, sets

UNTRAINED = {"replay.min_size": 1000}  # more than the one block that the shortest run takes


def resume(**options):
    return rainbowx.resume("run", serial=True, quiet=True, **options)


def files():
    return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file() and "logs" not in path.parts}


@pytest.mark.parametrize("more", [{}, {"env.max_instances": 1}], ids=str)
def test_eval_kwargs_replace_those_of_training_for_every_score(more):
    settings = {"env.kwargs": {"level": 3, "right": 0}, "eval.kwargs.level": 5, "eval.every_steps": 300} | more
    result = quick_train("levels:Levels", "run", 1200, settings, until_return=6)
    assert result.best_return == 5 and Watch("run").row["info/level"] == 3
    score = rainbowx.evaluate("run", episodes=3)
    assert score["mean_return"] == 5 and score["protocol"]["kwargs"] == {"level": 5, "right": 0}


def test_a_held_out_function_reaches_the_workers_and_decides_when_to_stop():
    def held_out():
        return TimeLimit(levels.Levels(level=9), 7)

    settings = SMALL | {"env.kwargs.level": 2, "eval.every_steps": 300}
    result = rainbowx.train(levels.Levels, eval_env=held_out, until_return=8, settings=settings, out="run", quiet=True)
    assert (result.stop_reason, result.best_return) == ("until_return", 9)
    with pytest.raises(RainbowxError, match="env=function"):
        rainbowx.evaluate("run")
    assert rainbowx.evaluate("run", env=held_out)["mean_return"] == 9
    with pytest.raises(RainbowxError, match=r"not the held-out environment.*--from"):
        resume(steps=10**5, eval_env=lambda: levels.Levels(level=4))
    assert resume(steps=result.env_steps + 300, eval_env=held_out).best_return == 9


def test_the_held_out_environment_gives_the_limits():
    quick_train("CartPole-v0", "run", None, eval_env="CartPole-v1", callbacks=[lambda progress: progress.stop()])
    settings = RunFolder("run").read_start()[0]
    assert (settings.eval.max_episode_steps, settings.run.until_return) == (500, 475)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_env": "Acrobot-v1"}, "other spaces"),
        ({"settings": {"eval.kwargs.lvel": 1}}, "for evaluation fails.*lvel"),
    ],
)
def test_an_unfit_held_out_environment_is_refused_at_once(options, message):
    with pytest.raises(RainbowxError, match=message):
        quick_train("levels:Levels", "run", **options)
    assert not Path("run").exists()


def test_a_warm_start_has_the_weights_and_the_statistics_and_nothing_else():
    quick_train("CartPole-v1", "old", 1000, {"agent.hidden": 24, "agent.gamma": 0.9}, agent="dqn")
    new = quick_train("CartPole-v0", "run", 1, UNTRAINED | {"agent.epsilon_final": 0.3}, start_from=Path("old"))
    state = np.array([0.1, -0.5, 0.02, 0.7], np.float32)
    np.testing.assert_array_equal(rainbowx.load(new, "latest").q_values(state), rainbowx.load("old").q_values(state))
    before, after = (safetensors.numpy.load_file(f"{name}/checkpoint.safetensors") for name in ("old", "run"))
    np.testing.assert_array_equal(after["statistics.0.hashes"], before["statistics.0.hashes"])
    np.testing.assert_array_equal(after["target.dense.0.weight"], after["online.dense.0.weight"])
    assert not after["adam.first.dense.0.weight"].any() and new.updates == new.restored_transitions == 0
    agent = RunFolder(new).read_start()[0].agent
    assert (agent.name, agent.hidden, agent.gamma, agent.epsilon_final) == ("dqn", 24, 0.9, 0.3)


def test_a_warm_start_acts_by_its_weights_at_once_and_then_learns_the_new_task():
    quick_train("levels:Levels", "old", 1500, {"env.kwargs.level": 3})
    quick_train("levels:Levels", "same", 100, start_from="old")
    assert Watch("same").row["info/is_success"] > 0.8 and Watch("same").summary["best_return"] == 1
    words = "--from", "old", "--out", "run", "--steps", 2500, *sets(SMALL | {"env.kwargs.right": 0})
    command("train", "levels:Levels", "--serial", *words)
    assert "starts from the best weights" in Watch("run").events
    assert rainbowx.load("run").act(np.zeros(1, np.float32)) == 0 and Watch("run").summary["best_return"] == 1
    shutil.rmtree("old")
    assert resume(steps=2700).env_steps >= 2700


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Acrobot-v1", {}, "for 2 actions, and there are 3"),
        ("toys:Bandit", {}, r"observation of shape \(4,\) in float32, and the environment gives"),
        ("CartPole-v1", {"settings": {"agent.hidden": 7}}, "need agent.hidden to be"),
        ("CartPole-v1", {"agent": "dqn"}, "need agent.dueling to be True"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(env, options, message):
    with pytest.raises(RainbowxError, match=message):
        quick_train(env, "run", start_from=TESTS / "stored_runs/format-3/quantile", **options)
    assert not Path("run").exists()


def test_a_run_of_the_first_format_can_be_started_from():
    old = TESTS / "stored_runs/format-1/quantile"
    new, state = quick_train("CartPole-v1", "run", 1, UNTRAINED, start_from=old), np.full(4, 0.1, np.float32)
    np.testing.assert_array_equal(rainbowx.load(new, "latest").q_values(state), rainbowx.load(old).q_values(state))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda: levels.Levels(), lambda: levels.Levels(right=0)),
        (lambda: levels.Levels(), lambda: toys.Bandit()),
        (lambda: gymnasium.make("FrozenLake-v1"), lambda: gymnasium.make("FrozenLake-v1", is_slippery=False)),
        ("levels:Levels", lambda: levels.Levels(right=0)),
    ],
)
def test_a_resume_on_another_environment_is_refused_and_changes_nothing(first, second):
    quick_train(first, "run", 300)
    before = files()
    with pytest.raises(RainbowxError, match="--from"):
        resume(steps=600, env=second)
    assert files() == before and resume(steps=600, env=first if callable(first) else None).env_steps >= 600


def test_an_environment_that_differs_from_copy_to_copy_is_not_taken_for_another():
    def make():
        return levels.Levels(level=np.random.default_rng().random())

    quick_train(make, "run", 300)
    assert resume(steps=600, env=make).env_steps >= 600


def test_a_new_batch_size_and_ratio_count_from_the_change():
    first = quick_train("toys:Chain", "run", 1200)
    changes = {"learner.batch_size": 16, "replay.samples_per_insert": 20, "learner.learning_rate": 1e-30}
    changes |= {"agent.n_step": 1, "replay.capacity": 1000, "actor.envs": 4}
    before = rainbowx.load("run", "latest").q_values(0)
    command("resume", "run", "--serial", "--steps", 1400, *sets(changes))
    assert "learner.batch_size from 32 to 16" in Watch("run").events
    last = resume(steps=1600)
    added = (last.updates - first.updates) * 16
    assert added == pytest.approx(20 * (last.env_steps - first.env_steps), abs=256)
    row = Watch("run").row
    assert (row["samples"], row["replay_size"]) == (first.updates * 32 + added, 1000)
    assert RunFolder("run").read_start()[0].actor.envs == 4
    np.testing.assert_allclose(rainbowx.load("run", "latest").q_values(0), before, rtol=1e-3)


def test_what_cannot_change_is_refused_and_changes_nothing():
    quick_train("toys:Chain", "run", 300)
    before = files()
    for key, value, message in [
        ("agent.hidden", 7, "the weights depend on it"),
        ("agent.gamma", 0.5, "discounted by it.*--from"),
        ("env.kwargs.scale", 2, "--from"),
        ("eval.kwargs.scale", 2, "--from"),
        ("agent.epsilon_final", 0.5, "no effect"),
        ("checkpoint.replay", False, "switched off"),
        ("learner.learning_rat", 1, "Did you mean"),
    ]:
        with pytest.raises(RainbowxError, match=message):
            resume(steps=600, settings={key: value})
    with pytest.raises(RainbowxError, match="new limit"):
        resume(settings={"learner.learning_rate": 0.5})
    assert files() == before and resume(steps=400, settings={"agent.gamma": 0.99}).env_steps >= 400


def test_a_best_score_from_other_rules_does_not_stand():
    first = quick_train(toys.time_limited, "run", 300)
    old = Path("run/best.safetensors").read_bytes()
    assert (first.best_return, resume(steps=600, settings={"eval.max_episode_steps": 2}).best_return) == (5, 2)
    assert [path.read_bytes() for path in Path("run/weights").iterdir()] == [old]
    assert rainbowx.load("run").origin["env_steps"] == read_records(Path("run/evaluations.jsonl"))[-1]["env_steps"]
