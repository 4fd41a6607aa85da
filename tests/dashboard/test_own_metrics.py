import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import levels
import rainbowx
import toys
from rainbowx_core.run_folder import RunFolder, read_records
from rainbowx_core.user_metrics import Means, numbers_in
from rainbowx_dashboard.live.prometheus import exposition
from rainbowx_dashboard.live.status import status_text
from rainbowx_dashboard.live.views import read_state
from rainbowx_dashboard.reports.report import write_report
from rigs import Watch, quick_train

ODD = '<img src=x onerror="alert(1)">\x1b[2J\n'


def test_only_finite_numbers_and_truth_values_count():
    numbers = {"a": 1, "b": np.float16(0.5), "c": np.True_, "d": np.array(3), "e": torch.tensor([4.0])}
    others = {"f": "1", "g": None, "h": np.nan, "i": np.zeros(2), "j": {"r": 1}, "k": 10**400, "l": np.str_("2"), 5: 1}
    assert numbers_in(numbers | others) == {"a": 1, "b": 0.5, "c": 1, "d": 3, "e": 4}


def test_a_mean_is_over_the_latest_episodes_that_gave_the_name():
    means = Means(window=2)
    for numbers in ({"a": 9}, {"a": 1, "b": 7}, {"a": 2}):
        means.add(numbers)
    assert means.means() == {"a": 1.5, "b": 7}


def test_they_reach_every_place_and_their_names_stay_text():
    result = quick_train("levels:Levels", "run", 1500, {"env.kwargs.more": {ODD: -2.5}})
    folder, row, expected = RunFolder(result), Watch("run").row, {"is_success": 1, "level": 1, ODD: -2.5}
    assert read_records(folder.evaluations)[-1]["info"] == rainbowx.evaluate("run")["info"] == expected
    assert row["info/is_success"] == pytest.approx(row["train_return"]) and row[f"info/{ODD}"] == -2.5

    assert status_text(row).isprintable() and "(eval 1) | level 1 (eval 1)" in status_text(row)
    families = text_string_to_metric_families(exposition([("run", read_state(folder), True)]).decode())
    samples = next(family for family in families if family.name == "rainbowx_user_metric").samples
    assert {each.labels["name"]: each.value for each in samples if each.labels["kind"] == "eval_info"} == expected
    board = EventAccumulator(str(folder.tensorboard)).Reload()
    assert [(each.step, each.value) for each in board.Scalars("eval_info/is_success")] == [(result.env_steps, 1)]
    assert board.Scalars(f"info/{ODD}")[-1].value == -2.5
    page = write_report([folder.path], Path("out")).read_text()
    assert "&lt;img src=x" in page and "<img src=x" not in page
    with Path("out/report.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["info/is_success"] == "1.0"


def test_their_count_is_bounded_and_success_always_has_a_place():
    class Chatty(levels.Levels):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, {str(self.np_random.random()): 1 for _ in range(50)} | info

    quick_train(Chatty, "run", 600, {"eval.every_steps": 200})
    names = {name for row in read_records(Path("run/metrics.jsonl")) for name in row if "/" in name}
    assert len(names) == 2 * 33 and {"info/is_success", "eval_info/is_success"} < names
    assert Watch("run").events.count("Only 32 names") == 1


def test_an_episode_that_is_cut_counts_with_its_last_info():
    class Stuck(toys.Endless):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": False}

    quick_train(Stuck, "run", 300, {"eval.max_episode_steps": 3})
    assert read_records(Path("run/evaluations.jsonl"))[-1]["info"] == {"is_success": 0}
