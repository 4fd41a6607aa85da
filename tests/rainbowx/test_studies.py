import csv
import signal
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import tomli_w

from rainbowx.study.grid import SHIPPED, Study, cells, read_study
from rainbowx_core.errors import RainbowxError
from rainbowx_core.intervals import bootstrap
from rigs import SMALL, Watch, is_running, until

STUDY = {
    "environments": ["toys:Bandit-v0", "toys:Chain"],
    "agents": ["dqn"],
    "variants": {"<far> sighted": {"agent.gamma": 0.5, "serial": True}},
    "seeds": 1,
    "serial": True,
    "settings": SMALL | {"run.steps": 600, "agent.sigma0": 0.3},
}


def write(**changes):
    Path("mine.toml").write_text(tomli_w.dumps(STUDY | changes))
    return "mine.toml"


def test_a_study_reports_and_when_started_again_trains_only_what_is_left(cli):
    cli("study", write()).succeeds()
    out = Path("runs/study-mine")
    first = {path: path.stat().st_mtime_ns for path in out.glob("*/checkpoint.safetensors")}
    assert "4 of 8 runs are finished" in cli("study", "mine.toml", "--seeds", 2).succeeds()
    assert len(first) == 4 and all(path.stat().st_mtime_ns == time for path, time in first.items())
    rows = list(csv.DictReader((out / "report.csv").read_text().splitlines()))
    assert [(row["agent"], row["runs"]) for row in rows] == [("dqn", "2"), ("<far> sighted", "2")] * 2
    assert all(float(row["iqm_low"]) <= float(row["iqm"]) <= float(row["iqm_high"]) for row in rows)
    page = (out / "report.html").read_text()
    assert "All 2 environments" in page and "<far>" not in page

    changed = cli("study", "mine.toml", "--set", "agent.hidden=7")
    assert changed.wait() == 1 and "holds a run whose agent.hidden is 128" in changed.output


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_study_that_is_stopped_saves_and_then_resumes(cli, how):
    file = write(environments=["toys:Bandit-v0"], agents=[])
    command = cli("study", file, "--steps", "1e9")
    watch = Watch("runs/study-mine/toys-bandit-v0_-far-sighted_seed-0", command)
    watch.advances()
    family = command.family()
    command.process.send_signal(how)
    assert command.wait() == (0 if how == signal.SIGINT else -9)
    until(lambda: not any(map(is_running, family)), what="the end of its runs")
    steps = watch.summary["env_steps"]
    cli("study", file, "--steps", steps + 500).succeeds()
    assert watch.summary["restored_transitions"] == steps and watch.summary["stop_reason"] == "steps"


def test_a_run_that_fails_does_not_stop_the_others(cli):
    variants = {"broken": {"env.kwargs.payouts": [1e31]}, "sound": {}}
    command = cli("study", write(environments=["toys:Bandit-v0"], agents=[], variants=variants), "--jobs", 1)
    assert command.wait() == 1 and "toys-bandit-v0_broken_seed-0" in command.output
    assert Watch("runs/study-mine/toys-bandit-v0_sound_seed-0").summary["stop_reason"] == "steps"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seed": 3}, "unknown field `seed`"),
        ({"agents": ["dqm"]}, "Did you mean 'dqn'"),
        ({"environments": ["CartPole-v1", "Pongg"]}, "Did you mean 'pong'"),
        ({"variants": {"x": {"agent.gama": 1}}}, "Did you mean 'agent.gamma'"),
        ({"variants": {}}, "agent.sigma0 would have no effect"),
        ({"variants": {"a b": {}, "a/b": {}}}, "would share the folder"),
        ({"settings": {"run.seed": 1}}, "sets run.seed itself"),
        ({"environment_settings": {"toys:Chian": {}}}, "'toys:Chian', which is not among"),
        ({"seeds": 10**9}, "at most 100,000 runs"),
    ],
)
def test_a_bad_study_is_refused_before_anything_runs(changes, cause):
    with pytest.raises(RainbowxError, match=cause):
        cells(read_study(write(**changes)), {})


def test_an_environments_own_settings_beat_the_shared_ones_and_yield_to_the_command_line():
    study = read_study(write(agents=[], environment_settings={"toys:Chain": {"run.steps": 50}}))
    assert [[cell.asked["run.steps"] for cell in cells(study, typed)] for typed in ({}, {"run.steps": 7})] == [
        [600, 50],
        [7, 7],
    ]


def test_the_shipped_studies_are_sound():
    runs = {name: len(cells(read_study(name), {})) for name in SHIPPED}
    assert (runs["rainbow-ablation"], runs["atari-5"], runs["classic"]) == (57 * 7, 5 * 3, 2 * 17 * 5)
    rainbow, _, dqn = cells(read_study("classic"), {})[:3]
    assert "agent.epsilon_steps" in dqn.asked.keys() - rainbow.asked.keys()  # which would be refused
    assert cells(Study(["pong"]), {"agent.name": "btr"})[0].label == "btr"


def test_the_bootstrap_agrees_with_scipys():
    strata = np.random.default_rng(1).normal([[0], [5]], [[1], [3]], (2, 10))

    def iqm(*samples, axis=-1):
        return scipy.stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    theirs = scipy.stats.bootstrap(strata, iqm, method="percentile", random_state=0).confidence_interval
    centre, *ours = bootstrap(*strata)
    assert centre == pytest.approx(iqm(*strata))
    np.testing.assert_allclose(ours, theirs, atol=0.1)
