"""Inputs of any scale."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rainbowx
from rainbowx_agent.inputs import make_input
from rainbowx_agent.inputs.statistics import RobustStatistics
from rainbowx_agent.inputs.vectors import Robust
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Leaf
from rigs import quick_train

RNG = np.random.default_rng(0)
COUNT = 4000
READINGS = RNG.uniform(0, 10, COUNT)


def with_share(share, odd, usual=READINGS):
    return np.where(RNG.random(COUNT) < share, odd, usual)


@pytest.mark.parametrize(
    ("values", "centre", "spread"),
    [
        (RNG.normal(1e4, 2, COUNT), 1e4, 2),
        (RNG.normal(0, 1e-20, COUNT), 0, 1e-20),
        # Uniform on 0..10 has a deviation of 10 / √12.
        (with_share(0.02, 1e9), 5, 2.89),
        (with_share(0.9, -9999), 5, 2.89),
        (with_share(0.5, 1.7e308), 5, 2.89),
        (with_share(0.3, RNG.normal(1e9, 1e7, COUNT)), 5, 2.89),
        (with_share(0.1, 1e9, with_share(0.1, -1e9, with_share(0.25, 1, 0))), 0.25, 0.5),
        (with_share(0.001, 1, 0), 0, 0.5),  # of the distinct values, 0 and 1
        (np.full(COUNT, 7.0), 7, 0),
    ],
)
def test_the_centre_and_the_spread_are_those_of_the_ordinary_values(values, centre, spread):
    statistics = RobustStatistics(1)
    for piece in np.split(values[:, None], 20):
        statistics.add(piece)
    assert statistics.spread[0] == pytest.approx(spread, rel=0.1, abs=0)
    assert statistics.centre[0] == pytest.approx(centre, abs=0.15 * spread)


def test_the_sample_is_that_of_all_the_data_however_it_arrives():
    data = np.stack([RNG.normal(size=3000), RNG.integers(5, size=3000), RNG.integers(700, size=3000)], 1)
    whole, pieces = RobustStatistics(3), RobustStatistics(3)
    whole.add(data)
    for piece in [*np.split(RNG.permutation(data), [1, 8, 900]), data[:50]]:
        pieces.add(piece)
    assert (whole.hashes == pieces.hashes).all() and whole.spread[1] == pytest.approx(np.std(range(5)))


def test_outliers_keep_their_order_and_stay_small():
    module = Robust(Leaf((), "vector", "float32", (1,)), 1)
    module.observe(torch.linspace(0, 1e-3, 100)[:, None])
    inputs = module(torch.tensor([-3e38, -1, 0, 1e-3, 1e-2, 1, 3e38]).view(-1, 1, 1))[:, 0]
    assert (inputs.diff() > 0).all() and inputs.abs().max() < 6.3


class Reading(gymnasium.Env):
    """Pays for the action that one part of the observation asks for."""

    action_space = spaces.Discrete(2)

    def __init__(self, kind):
        self.kind = kind
        self.observation_space = spaces.Box(-np.inf, np.inf, self.show(np.random.default_rng()).shape, np.float32)

    def show(self, rng):
        self.side = side = int(rng.integers(2))
        match self.kind:
            case "sentinel":
                value = [1e9 if side and rng.random() < 0.1 else 5 * side + rng.uniform(0, 4)]
            case "offset":
                value = [10_000 + 2 * side - 1]
            case "table":
                value = np.zeros((16, 16))
                value[:, 0], value[:, 1] = rng.normal(1e6, 1e5, 16), side
            case "depth":
                value = np.where(rng.random((8, 8, 1)) < 0.05, 1e9, rng.uniform(side, side + 1, (8, 8, 1)))
        return np.float32(value)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(self.np_random), {}

    def step(self, action):
        reward = float(action == self.side)
        return self.show(self.np_random), reward, self.kind != "offset" or self.np_random.random() < 0.3, False, {}


@pytest.mark.parametrize(
    ("kind", "settings"), [("sentinel", {}), ("table", {}), ("depth", {}), ("offset", {"env.frame_stack": 4})]
)
def test_a_signal_is_read_beside_values_of_another_scale(kind, settings):
    result = quick_train(partial(Reading, kind), "run", 1800, settings | {"agent.gamma": 0.5, "agent.n_step": 1})
    score = rainbowx.evaluate(result, env=partial(Reading, kind), episodes=100, weights="latest")
    assert sum(score["returns"]) >= 0.95 * sum(score["lengths"])


def test_no_padding_enters_plain_statistics_either():
    result = quick_train(partial(Reading, "offset"), "run", 400, {"env.frame_stack": 4, "env.statistics": "moments"})
    assert result.policy().acting.network.inputs[0].variance.item() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("channels_last", [True, False])
def test_codes_in_a_grid_get_a_channel_for_each_low_bit(channels_last):
    leaf = Leaf((), "image", "int8", (5, 5, 2) if channels_last else (2, 5, 5), channels_last)
    module = make_input(leaf, Settings(env={"id": "any", "code_bits": 3, "normalize": False}))
    cell = torch.tensor([6, -3], dtype=torch.int8)  # 110 and …101
    values = (cell if channels_last else cell[:, None, None]).expand(1, 1, *leaf.shape)
    assert module.shape == (8, 5, 5) and module(values)[0, :, 2, 3].tolist() == [6, -3, 0, 1, 1, 0, 1, 1]
