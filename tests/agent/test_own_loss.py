from pathlib import Path

import numpy as np
import pytest
import torch

import rainbowx
import toys
from rainbowx import RainbowxError
from rigs import TRANSITION, Roles, Watch, quick_train


def test_the_loss_decides_what_is_learnt_and_reports_its_metrics():
    quick_train("toys:Bandit", "run", 3000, {"agent.loss": "levels:doubled", "env.kwargs.payouts": [3, 3]})
    np.testing.assert_allclose(rainbowx.load("run", "latest").q_values(np.zeros(1, np.float32)), [6, 6], atol=0.3)
    assert (Watch("run").row["loss/reward"], Watch("run").row["loss/<b>"]) == (3, 5)


def telling(batch):
    return *batch.usual_loss(), {"reward": batch.reward, "q": batch.q_taken}


def test_with_memory_metrics_leave_out_the_padding_of_sequences():
    settings = {"agent.loss": "test_own_loss:telling", "env.kwargs.payouts": [3, 3], "agent.memory": True}
    quick_train("toys:Bandit", "run", 600, settings)
    row = Watch("run").row
    assert row["loss/reward"] == 3 and row["q_mean"] == pytest.approx(row["loss/q"], rel=0.05)


def by_the_fields(batch):
    assert torch.equal(batch.outputs[torch.arange(len(batch.action)), batch.action], batch.taken)
    return batch.usual_loss()[0], (batch.action + 10 * batch.legal.sum(1)) / 100


def test_an_actor_gives_the_priorities_of_that_loss():
    roles = Roles(toys.Masked, {"agent.loss": "test_own_loss:by_the_fields", "actor.envs": 1})
    actor = roles.make("actor")
    roles.publish(actor.policy.network, updates=0)
    block = roles.block_from(actor)
    actions = np.frombuffer(block.transitions, TRANSITION)["action"][:, 0]
    legal = np.full(len(actions), 2)
    legal[1::2] += actions[::2]
    np.testing.assert_allclose(np.frombuffer(block.priorities, np.float32), (actions + 10 * legal) / 100, rtol=1e-6)


def alone(batch):
    return batch.q_taken


def averaged(batch):
    return batch.q_taken.mean(), batch.reward


def detached(batch):
    return batch.reward, batch.reward


def floats(batch):
    return *batch.usual_loss(), {"size": 1.0}


def raising(batch):
    return batch.rewards


def signed(batch):
    return batch.usual_loss()[0], -batch.reward


def signed_in_the_learner(batch):
    return batch.usual_loss()[0], batch.reward * (-1 if batch.taken.requires_grad else 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("alone", r"must return \(losses, priorities\)"),
        ("averaged", r"one for each transition, not shape \(\)"),
        ("detached", "no gradient"),
        ("floats", "'size' is not"),
        ("raising", r"AttributeError.*test_own_loss\.py, line"),
    ],
)
def test_a_faulty_loss_is_refused_before_a_folder_is_made(name, message):
    with pytest.raises(RainbowxError, match=message):
        quick_train("toys:Bandit", "run", settings={"agent.loss": f"test_own_loss:{name}"})
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["signed", "signed_in_the_learner"])
def test_a_negative_priority_ends_the_run(name):
    with pytest.raises(RainbowxError, match="gave a priority of -1"):
        quick_train("toys:Bandit", "run", settings={"agent.loss": f"test_own_loss:{name}"})
