"""Actors get the newest weights, and all that is scored or loaded is their mean."""

import numpy as np
import pytest
import safetensors.numpy
import torch

import rainbowx
import toys
from rainbowx_core.messages import Averaged, Weights
from rainbowx_learner.update import Update
from rigs import Roles, quick_train


@pytest.mark.parametrize(("in_all", "share"), [(10, 1), (200, 4 / 20), (5000, 4 / 50)])
def test_the_mean_spans_the_setting_or_a_tenth_of_all_updates(in_all, share):
    roles = Roles(toys.Bandit, {"learner.average_updates": 50})
    update = Update(roles.settings, roles.spec, torch.device("cpu"))
    update.average.layers[0].bias.fill_(1)
    update.online.layers[0].bias.data.fill_(11)
    update.add_to_average(4, in_all)
    np.testing.assert_allclose(update.average.layers[0].bias, 1 + 10 * share, rtol=1e-6)


def test_actors_act_on_the_newest_and_the_evaluator_plays_the_mean(tmp_path):
    roles = Roles(toys.Bandit, {"learner.average_updates": 50}, tmp_path)
    learner, actor, evaluator = map(roles.make, ("learner", "actor", "evaluator"))
    learner.update.online.layers[0].bias.data.fill_(1)
    learner.update.average.layers[0].bias.fill_(2)
    learner.close()
    assert roles.channel.latest(Weights).stamp == roles.channel.latest(Averaged).stamp
    for role, bias in ((actor, 1), (evaluator, 2)):
        role.step(0)
        assert (role.policy.network.layers[0].bias == bias).all()


def test_a_resume_can_begin_and_end_the_averaging_and_the_latest_weights_follow():
    def biases():
        tensors = safetensors.numpy.load_file("run/checkpoint.safetensors")
        loaded = rainbowx.load("run", "latest").acting.network.layers[0].bias.numpy()
        return {name for name in ("online", "average") if np.array_equal(tensors.get(f"{name}.dense.0.bias"), loaded)}

    quick_train(toys.Chain, "run", 600, {"learner.average_updates": 0})
    assert biases() == {"online"}
    for steps, updates, expected in ((1200, 50, "average"), (1500, 0, "online")):
        rainbowx.resume("run", steps=steps, settings={"learner.average_updates": updates}, serial=True, quiet=True)
        assert biases() == {expected}
