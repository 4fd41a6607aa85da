"""The examples of docs/extending.md, run as a user would."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import rainbowx
from rigs import ROOT, Watch, quick_train

EXAMPLES = ROOT / "examples"


def test_optuna_prunes_a_hopeless_trial(spawn):
    assert "Trials: COMPLETE PRUNED" in spawn(sys.executable, EXAMPLES / "optuna_search.py", 2).succeeds(300)


def test_the_curriculum_reaches_the_longest_corridor(spawn):
    assert "Ended by callback" in spawn(sys.executable, EXAMPLES / "curriculum.py").succeeds(300)
    assert Watch("runs/function").row["info/length"] == 12


def test_weights_and_biases_records_the_metrics(spawn, tmp_path):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    spawn(sys.executable, EXAMPLES / "tracker.py", variables=offline).succeeds()
    log = next(Path("wandb").glob("offline-*/*.wandb")).read_bytes()  # protobuf, in which values are JSON text
    recorded = [float(value) for value in re.findall(rb"eval_return\D{1,6}([\d.]+)", log)]
    assert recorded[-1] == pytest.approx(Watch("runs/cartpole").row["eval_return"], rel=1e-4) and b"q_mean" in log


def test_hl_gauss_learns_the_values_of_a_chain(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    settings = {"agent.loss": "hl_gauss:loss", "agent.support": [-0.5, 1.5], "agent.gamma": 0.8}
    policy = rainbowx.load(quick_train("toys:Chain", "run", 4000, settings), "latest")
    np.testing.assert_allclose(policy.q_values_batch(np.arange(2)), [[0.2, 0.8], [1, 1]], atol=0.06)
    assert 0 < Watch("run").row["loss/td_error"] < 0.2
