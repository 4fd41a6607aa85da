import csv
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w
from playwright.sync_api import expect

from pages import lowest_contrast, made_up_run, overflows
from rainbowx_core.errors import RainbowxError
from rainbowx_dashboard.reports.report import write_report
from rigs import TESTS


def rows_of(*paths):
    path = write_report(list(map(Path, paths)), Path("out"))
    return {row["agent"]: row for row in csv.DictReader(path.with_suffix(".csv").read_text().splitlines())}


def test_a_seed_that_was_stopped_is_named_and_leaves_the_ranking_alone():
    for seed, top in enumerate((80, 100)):
        made_up_run(f"runs/good-{seed}", {0: 0, 9000: top}, {"run.seed": seed})
    made_up_run("runs/good-2", {0: -500}, {"run.seed": 2}, phase="stopped")
    made_up_run("runs/poor", {0: 0, 4000: 60}, {"agent.name": "dqn"}, phase="failed")
    good, poor = rows_of("runs").values()
    assert (good["run_names"], good["left_out"]) == ("good-0, good-1", "good-2 (stopped at step 500)")
    assert [float(good[name]) for name in ("iqm", "curve", "best_evaluation")] == pytest.approx([90, 45, 100])
    assert (poor["unfinished"], float(poor["iqm"])) == ("poor (failed at step 4,500)", 60)


def test_a_run_that_finishes_sooner_keeps_its_last_return():
    for seed, steps in enumerate((1000, 9000)):
        made_up_run(f"runs/{seed}", {0: 0, steps: 100}, {"run.seed": seed, "run.until_return": 100})
    assert float(rows_of("runs")["rainbow"]["curve"]) == pytest.approx((50 + 100 - 50 / 9) / 2, abs=0.5)


def test_runs_are_grouped_by_what_was_asked():
    made_up_run("runs/one", {1: 1}, fitted={"actor.count": 1, "actor.envs": 16})
    made_up_run("runs/four", {1: 1}, {"actor.count": 4, "run.seed": 1}, fitted={"actor.envs": 4})
    made_up_run("runs/deep/er/longer", {1: 1}, {"run.steps": 20_000})
    assert {agent: row["run_names"] for agent, row in rows_of("runs").items()} == {
        "rainbow run.steps=20000": "deep/er/longer",
        "rainbow run.steps=9000": "four, one",
    }


def test_a_stray_folder_is_stepped_over_and_a_mistyped_one_refused(capsys):
    made_up_run("runs/a", {1: 1})
    Path("runs/plots").mkdir()
    assert list(rows_of("runs/a", "runs/plots", "runs")) == ["rainbow"] and rows_of("runs")["rainbow"]["runs"] == "1"
    assert "runs/plots holds no run" in capsys.readouterr().err and "plots holds" in Path("out/report.html").read_text()
    for path, message in (("rnus", "rnus does not exist"), ("runs/plots", "holds no run")):
        with pytest.raises(RainbowxError, match=message):
            rows_of(path)


def test_a_sweeps_scores_are_on_the_screen_of_a_phone_in_either_scheme(page):
    keys = ("learner.target_every_updates", "learner.publish_every_updates", "agent.n_step", "actor.block_steps")
    for number in (1, 2):
        made_up_run(f"runs/{number}", {0: 0, 9000: 5}, dict.fromkeys((*keys, "replay.samples_per_insert"), number))
    page.set_content(write_report([Path("runs")], Path("out")).read_text())
    for width, scheme, name in ((1280, "light", "Minutes"), (360, "dark", "Final, IQM")):
        page.set_viewport_size({"width": width, "height": 3000})
        page.emulate_media(color_scheme=scheme)
        expect(page.get_by_role("columnheader", name=name)).to_be_in_viewport(ratio=0.99)
        assert not overflows(page) and lowest_contrast(page) >= 4.5
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 24)")


@pytest.mark.parametrize(("key", "size"), [("replay.capacity", 300), ("replay.min_size", 300), ("actor.envs", 3)])
def test_runs_of_the_first_format_are_told_apart_though_it_did_not_record_what_was_asked(key, size):
    section, name = key.split(".")
    for value in (size, size + 1):
        config = shutil.copytree(TESTS / "stored_runs/format-1/quantile", Path(f"runs/{value}")) / "config.toml"
        tables = tomllib.loads(config.read_text())
        tables[section][name] = value
        config.write_text(tomli_w.dumps(tables))
    assert list(rows_of("runs")) == [f"rainbow {key}={size}", f"rainbow {key}={size + 1}"]
