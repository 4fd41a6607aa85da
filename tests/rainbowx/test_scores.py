"""A score is true, or says how it falls short."""

import csv
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rainbowx
import toys
from rainbowx.launch import course
from rainbowx_actors.evaluator import may_confirm
from rainbowx_core.run_folder import RunFolder, read_records
from rainbowx_dashboard.reports.report import write_report
from rigs import Watch, quick_train


class Lottery(toys.Endless):
    """Half of its episodes take 1 step and half take 30. Each step pays 1."""

    def reset(self, **options):
        result = super().reset(**options)
        self.left = self.np_random.choice([1, 30])
        return result

    def step(self, action):
        self.left -= 1
        return np.zeros(1, np.float32), 1.0, self.left == 0, False, {}


def test_evaluation_does_not_favour_short_episodes():
    score = rainbowx.evaluate(quick_train(Lottery, "run", 300), episodes=203, env=Lottery)
    low, high = score["confidence_interval"]
    assert len(score["returns"]) == 203 and low < 15.5 < high
    assert high - low == pytest.approx(2 * 1.972 * np.std(score["returns"], ddof=1) / 203**0.5, rel=1e-3)


def test_a_lucky_evaluation_does_not_end_the_run():
    result = quick_train(Lottery, "run", 2000, {"eval.episodes": 1, "eval.every_steps": 100}, until_return=25)
    assert result.stop_reason == "steps"
    counts = [len(row["returns"]) for row in read_records(RunFolder(result).evaluations)]
    assert 1 < max(counts) < 100  # it was put to the test, which was given up early


@pytest.mark.parametrize(
    ("returns", "goal", "hopeful"),
    [
        # The deviation is 10.05, so 100 must clear the goal by √2 × 1.984 × 1.005 = 2.82.
        ([0, 20] * 50, 7.1, True),
        ([0, 20] * 50, 7.2, False),
        # After 10 it is 10.54: the mean may yet rise by 3.16, and must clear the goal by √2 × 2.262 × 1.054 = 3.37.
        ([0, 20] * 5, 9.7, True),
        ([0, 20] * 5, 9.9, False),
        ([5] * 100, 5, True),
    ],
)
def test_a_confirmation_goes_on_only_while_it_may_succeed(returns, goal, hopeful):
    assert may_confirm(returns, 100, goal) == hopeful


def test_the_first_evaluation_of_short_episodes_is_as_long_as_the_others():
    result = quick_train(toys.Bandit, "run", 600, {"eval.min_steps": 300, "eval.every_steps": 300})
    assert {len(row["returns"]) for row in read_records(RunFolder(result).evaluations)} == {300}


def test_evaluation_ends_when_an_episode_would_not():
    score = rainbowx.evaluate(quick_train(toys.Endless, "run", 300, {"eval.max_episode_steps": 40}), episodes=3)
    assert (score["returns"], score["cut_short"]) == ([40] * 3, 3)


def test_the_best_weights_are_the_default():
    class Fading(toys.Bandit):
        def step(self, action):
            self.payouts = (self.payouts[0] - 1,) * 2
            return super().step(action)

    result = quick_train(Fading, "run", 1500, {"eval.every_steps": 100})
    best = max(reversed(read_records(RunFolder(result).evaluations)), key=lambda row: row["mean_return"])
    assert rainbowx.load(result).origin["updates"] == best["updates"] < result.updates
    assert rainbowx.load(result, "latest").origin["updates"] == result.updates


class Scenarios(toys.Bandit):
    """Each reset moves on to the next of 20 scenarios, which pays its number."""

    def __init__(self):
        super().__init__()
        self.data = {"position": -1}

    def reset(self, **options):
        self.data["position"] = (self.data["position"] + 1) % 20
        return super().reset(**options)

    def step(self, action):
        return np.zeros(1, np.float32), self.data["position"], True, False, {}


def test_evaluation_plays_each_scenario_in_turn():
    result = quick_train(Scenarios, "run", 300, {"eval.episodes": 20})
    assert result.best_return == 9.5
    assert rainbowx.evaluate(result, episodes=45)["returns"] == [*range(20), *range(20), *range(5)]


def test_a_confirmation_that_begins_with_the_hard_scenarios_is_not_given_up():
    result = quick_train(Scenarios, "run", 2000, {"eval.episodes": 10, "eval.every_steps": 100}, until_return=7.5)
    assert (result.stop_reason, result.best_return) == ("until_return", 9.5)


def test_episodes_that_are_cut_in_training_are_counted_and_warned_of_once():
    quick_train(toys.Endless, "run", 900, {"eval.max_episode_steps": 40, "eval.episodes": 3, "eval.every_steps": 300})
    assert {row["cut_short"] for row in read_records(RunFolder("run").evaluations)} == {3}
    assert Watch("run").events.count("3 of 3 evaluation episodes had not ended") == 1


def test_another_environment_is_scored_under_its_own_limit_and_name():
    for steps in (5, 30):
        gymnasium.register(f"Lasts{steps}-v0", entry_point=toys.Endless, max_episode_steps=steps)
    score = rainbowx.evaluate(
        quick_train("Lasts5-v0", "run", 300), episodes=2, env=lambda: gymnasium.make("Lasts30-v0")
    )
    assert (score["returns"], score["cut_short"]) == ([30, 30], 0)
    assert (score["protocol"]["env"], score["protocol"]["max_episode_steps"]) == ("Lasts30-v0", 30)


def test_a_last_evaluation_that_runs_out_of_time_is_told_of_and_reports_mark_the_older_score(monkeypatch):
    quick_train(toys.Endless, "run", 400, {"eval.max_episode_steps": 5})
    assert "did not finish" not in Watch("run").events
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("max_episode_steps = 5", "max_episode_steps = 1000000000"))
    monkeypatch.setattr(course, "FINAL_EVALUATION_SECONDS", 0.1)
    monkeypatch.setattr(course, "FINAL_EVALUATION_SHARE", 0)
    result = rainbowx.resume("run", steps=900, serial=True, quiet=True)
    assert "The last evaluation did not finish" in Watch("run").events
    page = write_report([Path("run")], Path("out"))
    (row,) = csv.DictReader(page.with_suffix(".csv").read_text().splitlines())
    assert row["not_final"].endswith(f"of {result.env_steps:,})") and row["not_final"] in page.read_text()


def test_the_episodes_are_those_of_the_steps_that_are_counted():
    first = quick_train(toys.Bandit, "run", 500, actors=3)
    second = rainbowx.resume("run", steps=900, serial=True, quiet=True)
    assert (first.episodes, second.episodes) == (first.env_steps, second.env_steps)
    assert quick_train(toys.time_limited, "five", 1280, {"actor.envs": 16, "actor.block_steps": 8}).episodes == 256


@pytest.mark.parametrize(
    ("env", "steps", "told"),
    [
        (toys.Bandit, 100, ["No update was made"]),
        (toys.Endless, 400, ["No training episode ended"]),
        (toys.Bandit, 400, []),
    ],
)
def test_a_run_says_at_its_end_what_it_never_did(env, steps, told, capsys):
    settings = {"replay.min_size": 200, "eval.max_episode_steps": 5, "eval.min_steps": 0}
    rainbowx.train(env, steps=steps, settings=settings, serial=True, port=0)
    output = capsys.readouterr().err
    assert [text for text in ("No update was made", "No training episode ended") if text in output] == told


@pytest.mark.parametrize(("payouts", "told"), [((30, 30), "clips 100% of a batch's targets, by 20 on"), ((1, 9), None)])
def test_a_fixed_support_that_clips_says_by_how_much(payouts, told):
    quick_train(partial(toys.Bandit, payouts), "run", 500, {"agent.support": [0, 10]})
    watch = Watch("run")
    assert watch.row["clipped"] == pytest.approx(1 if told else 0) and (
        told in watch.events if told else "clips" not in watch.events
    )
