"""Actions of several dimensions, from their spaces to the exported model."""

import itertools
import json
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import rainbowx
import toys
from rainbowx_actors.envs.spaces import describe
from rainbowx_agent.losses import munchausen
from rainbowx_agent.network import Network
from rainbowx_core.actions import Branches
from rainbowx_core.errors import RainbowxError
from rigs import Roles, exported, quick_train

TWO = spaces.Discrete(2)
JOINT = list(itertools.product(range(3), range(3), range(2)))  # every action of toys.Lamps


@pytest.mark.parametrize(
    ("space", "bins", "values"),
    [
        (spaces.MultiDiscrete([2, 3], start=[-7, 2**60]), None, [-7, -6, 2**60, 2**60 + 1, 2**60 + 2]),
        (spaces.MultiDiscrete([127], np.int8, start=[1]), None, list(range(1, 128))),
        (spaces.MultiBinary(2), None, [0, 1, 0, 1]),
        (spaces.Box(-3, 3, (1,)), None, [-3, -2, -1, 0, 1, 2, 3]),
        (spaces.Box(0, 1, (2, 2)), None, [0, 0.5, 1] * 4),
        (spaces.Box(np.array([0, 4]), np.array([1, 4]), dtype=float), 2, [0, 1, 4]),
        (spaces.Box(np.array([0, -100]), np.array([1, 100]), dtype=np.int8), 3, [0, 1, -100, 0, 100]),
        (spaces.Box(0, 1, (1,), bool), None, [False, True]),
    ],
)
def test_the_values_of_each_dimension(space, bins, values):
    spec = describe(TWO, space).binned(bins)
    assert spec.dimensions.values.tolist() == values and spec.actions == len(values)
    assert all(map(space.contains, spec.in_space(spec.random_actions(np.zeros((20, 8)), np.random.default_rng(0)))))


@pytest.mark.parametrize("head", ["scalar", "categorical", "quantile", "implicit"])
def test_the_best_of_each_branch_is_the_best_whole_action(head):
    choice = {"agent.distributional": False} if head == "scalar" else {"agent.distribution": head}
    roles = Roles(toys.Lamps, choice)
    network = Network(roles.settings, roles.spec)
    outputs = 20 * torch.randn(30, 8, network.head.atoms)
    whole = torch.stack([network.q_values(network.select(outputs, torch.tensor([each] * 30))) for each in JOINT], 1)
    chosen = network.select(outputs, roles.spec.branches.best(network.q_values(outputs), torch))
    torch.testing.assert_close(network.q_values(chosen), whole.amax(1))


def test_munchausens_policy_is_the_softmax_over_whole_actions():
    def whole(values):
        return torch.stack([values[:, [a, 3 + b, 6 + c]].mean(1) for a, b, c in JOINT], 1)

    now, after, unit, discount = torch.randn(5, 8), torch.randn(5, 8), torch.tensor(30.0), torch.rand(5)
    after[:, 4] = -torch.inf
    bonus, policy = munchausen(now, torch.tensor([[2, 3, 7]] * 5), after, discount, unit, Branches([3, 3, 2]))
    joint, taken = (whole(after) / 0.9).softmax(1), (whole(now) / 0.9).log_softmax(1)[:, JOINT.index((2, 0, 1))]
    torch.testing.assert_close(bonus, 0.9 * 0.9 * taken + discount * 0.9 * torch.special.entr(joint).sum(1))

    roles = Roles(toys.Lamps, {"agent.value_scale": "linear"})
    network = Network(roles.settings, roles.spec)
    outputs = torch.randn(5, 8, 8)
    torch.testing.assert_close(network.mix(outputs, policy), (whole(outputs) * joint[..., None]).sum(1))


@pytest.mark.parametrize(("kind", "agent"), [(0, "c51"), (1, "btr"), (2, "rainbow"), (3, "dqn")])
def test_it_is_learnt_and_given_as_an_element_of_the_space(kind, agent):
    make = partial(toys.Lamps, kind)
    vector = (lambda: SyncVectorEnv([make] * 8)) if kind == 1 else make
    policy = quick_train(vector, "run", 1500, {"agent.hidden": 32}, agent=agent).policy()
    env, batch = make(), policy.act_batch([0, 1])
    assert [policy.act(shown).tolist() for shown in (0, 1)] == batch.tolist() == env.wanted
    assert env.action_space.contains(policy.act(0)) and SyncVectorEnv([make] * 2).action_space.contains(batch)
    assert rainbowx.evaluate("run", env=make, episodes=4)["mean_return"] == np.size(env.wanted[0])


def test_bins_are_kept_by_a_resume_and_named_in_the_export():
    def make():
        return toys.Lamps(2)

    result = rainbowx.resume(
        quick_train(make, "run", 300, {"agent.bins": 2}), env=make, steps=600, quiet=True, serial=True
    )
    session = exported(result)
    assert json.loads(session.get_modelmeta().custom_metadata_map["action_values"]) == [[-2, 2], [0, 1], [7]]
    values = session.run(None, {"observation": np.array([0, 1, 1])})[0]
    np.testing.assert_allclose(values, result.policy().q_values_batch([0, 1, 1]), atol=1e-4)
    with pytest.raises(RainbowxError, match=r"agent\.bins cannot change"):
        rainbowx.resume(result, env=make, settings={"agent.bins": 3})
    with pytest.raises(RainbowxError, match="are for 2 × 2 × 1 actions, and there are 3 × 3 × 1"):
        quick_train(make, "other", 300, {"agent.bins": 3}, start_from=result)
    with pytest.raises(RainbowxError, match=r"agent\.bins would have no effect"):
        Roles(toys.Lamps, {"agent.bins": 3})


@pytest.mark.parametrize(("kind", "preset"), [(2, "control"), (0, "classic")])
def test_many_continuous_dimensions_have_a_preset(kind, preset):
    def make():
        space = spaces.Box(-9, 9)
        return TransformObservation(toys.Lamps(kind), lambda _: space.sample(), space)

    assert Roles(make).settings.run.preset == preset


class Gated(gymnasium.Env):
    """Higher values pay more, and the highest of each dimension are forbidden."""

    observation_space = TWO
    action_space = spaces.MultiDiscrete([3, 3])
    LEGAL = np.int8([[1, 1, 0], [1, 0, 0]])

    def __init__(self, mask):
        self.mask = mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.LEGAL[[0, 1], action].all(), "an illegal action was taken"
        return 0, float(sum(action)), False, True, {"action_mask": [1, 1, 0, 0, 0, 0]}


@pytest.mark.parametrize("mask", [Gated.LEGAL, Gated.LEGAL.ravel(), tuple(Gated.LEGAL)], ids=["rows", "flat", "tuple"])
def test_each_dimension_has_its_mask(mask):
    policy = quick_train(partial(Gated, mask), "run", 600, {"agent.gamma": 0.1}).policy()
    assert policy.act(0, mask).tolist() == [1, 0] and policy.act_batch([0, 0], [mask] * 2).tolist() == [[1, 0]] * 2
    assert np.isfinite(policy.q_values(0, mask)).tolist() == Gated.LEGAL.ravel().astype(bool).tolist()


@pytest.mark.parametrize(
    ("mask", "space", "message"),
    [
        ([1, 1, 0, 0, 0, 0], None, "allows no action in dimension 1"),
        (([1, 1], [1, 1, 1, 1]), None, r"parts of \[2, 4\] entries, not \[3, 3\]"),
        ([1, 1], spaces.MultiBinary(2), r"an entry for each value of each dimension: \[2, 2\]"),
        ([1] * 7, spaces.Box(0, 1), "a Box action has no values to mask"),
    ],
)
def test_a_mask_that_cannot_work_is_refused(mask, space, message):
    env = Gated(mask)
    env.action_space = space or env.action_space
    with pytest.raises(RainbowxError, match=message):
        Roles(lambda: env)
