"""Whole serial runs on tasks whose Q-values are known."""

import itertools
from functools import partial

import gymnasium
import numpy as np
import pytest

import rainbowx
import toys
from rainbowx_core.heads import HEADS
from rainbowx_core.presets import AGENTS
from rigs import quick_train

SETTLING = {"agent.gamma": 0.9, "learner.learning_rate": 3e-3, "learner.learning_rate_steps": 2500}


@pytest.mark.parametrize("agent", AGENTS)
def test_each_agent_learns_the_true_q_values(agent):
    faster = {"learner.learning_rate": 0.1} if agent == "linear" else {}
    policy = quick_train(toys.Chain, "run", 3000, SETTLING | faster, agent=agent).policy()
    q_values = np.array([policy.q_values(0), policy.q_values(1)])
    # Munchausen keeps the best action's value, and takes up to 0.9 of a typical reward off the others'.
    # Under random play a third of the rewards are 0.2, and the others count as twice that: 0.33 on average.
    lowered = 0.9 * 0.33 if policy.settings.agent.munchausen else 0
    np.testing.assert_allclose(q_values, [[0.2 - lowered, 0.9], [1, 1]], atol=0.08)


@pytest.mark.parametrize("agent", ["rainbow", "dqn", "qr"])
@pytest.mark.parametrize("payouts", [(50, 100), (0.001, 0.003), (-5000, 3000)])
def test_a_bandit_of_any_scale_is_learnt_in_its_own_units(agent, payouts):
    policy = quick_train(partial(toys.Bandit, payouts), "run", 2000, SETTLING, agent=agent).policy()
    np.testing.assert_allclose(policy.q_values(np.zeros(1)), payouts, atol=0.05 * max(map(abs, payouts)))


EVERY_HEAD = [{"agent.distributional": False}, *({"agent.distribution": name} for name in HEADS if name != "scalar")]
IMAGE_PRESETS = [
    {"run.preset": name, "env.frame_stack": 1, "env.clip_rewards": False} for name in ("grid", "pixels", "atari")
]


@pytest.mark.parametrize(
    ("head", "sign"),
    [*itertools.product([*EVERY_HEAD, {"agent.name": "dqn"}], [1, -1]), *zip(IMAGE_PRESETS, [1, -1, 1], strict=True)],
    ids=str,
)
def test_a_lottery_is_valued_by_its_mean(head, sign):
    class Lottery(toys.Bandit):
        """A ticket costs 1, and every 25th wins 10: it is worth -0.6."""

        tickets = itertools.count()

        def step(self, action):
            self.payouts = (0, sign * (10 * (next(self.tickets) % 25 == 0) - 1) if action else 0)
            return super().step(action)

    policy = rainbowx.load(quick_train(Lottery, "run", 2000, SETTLING | head), "latest")
    np.testing.assert_allclose(policy.q_values(np.zeros(1)), [0, -0.6 * sign], atol=0.2)


@pytest.mark.parametrize("head", EVERY_HEAD, ids=str)
def test_small_rewards_are_told_apart_beside_a_huge_penalty(head):
    class Trap(toys.Signal):
        action_space = gymnasium.spaces.Discrete(3, start=5)

        def step(self, action):
            return (self.observe(0), -1e5, True, False, {}) if action == 7 else super().step(action)

    policy = rainbowx.load(quick_train(partial(Trap, "scalar"), "run", 3000, SETTLING | head), "latest")
    q_values = np.array([policy.q_values(0), policy.q_values(3)])
    np.testing.assert_allclose(q_values, [[1, 0, -1e5], [0, 1, -1e5]], atol=0.25, rtol=0.2)


def test_a_linear_agent_reaches_a_large_value_at_the_default_learning_rate():
    policy = rainbowx.load(quick_train(toys.time_limited, "run", 6000, {"agent.gamma": 0.8}, agent="linear"), "latest")
    np.testing.assert_allclose(policy.q_values(np.zeros(1)).max(), 5, rtol=0.03)


@pytest.mark.parametrize("agent", ["rainbow", "dqn"])
def test_rewards_that_grow_a_millionfold_in_mid_run_are_learnt(agent):
    class LateJackpot(toys.Bandit):
        steps = 0

        def step(self, action):
            self.steps += 1
            self.payouts = (0.001, 0.002) if self.steps < 100 else (1000, 2000)
            return super().step(action)

    settings = SETTLING | {"replay.capacity": 500}
    policy = rainbowx.load(quick_train(LateJackpot, "run", 3500, settings, agent=agent), "latest")
    np.testing.assert_allclose(policy.q_values(np.zeros(1))[1], 2000, rtol=0.1)
    assert policy.act(np.zeros(1)) == 1


@pytest.mark.parametrize(("agent", "reward"), [("rainbow", 1), ("dqn", 1), ("rainbow", 500), ("c51", 0.001)])
def test_a_time_limit_is_not_death(agent, reward):
    policy = quick_train(partial(toys.time_limited, reward), "run", 3000, SETTLING, agent=agent).policy()
    assert policy.q_values(np.zeros(1)).max() == pytest.approx(10 * reward, rel=0.06)


@pytest.mark.parametrize("agent", ["rainbow", "dqn"])
def test_the_target_and_the_policy_honour_the_mask(agent):
    result = quick_train(toys.Masked, "run", 3000, SETTLING | {"agent.n_step": 1}, agent=agent)
    policy = result.policy()
    # After action 0 the prize is illegal, so it is worth 0.9 × 1 and not 0.9 × 10.
    np.testing.assert_allclose(policy.q_values(0)[:2], [0.9, 9], atol=0.8)
    assert (policy.act(1, [1, 1, 1]), policy.act(1, [1, 1, 0])) == (2, 1)
    assert rainbowx.evaluate(result)["mean_return"] == 10
    with pytest.raises(rainbowx.RainbowxError, match="action_mask"):
        policy.act(1)


def weights_after(out, settings=None, seed=0):
    env = partial(toys.Counting, (3, 9), {})
    prompt = {"replay.samples_per_insert": 2, "actor.block_steps": 8, "actor.pull_every_blocks": 1}
    result = quick_train(env, out, 800, prompt | (settings or {}), seed=seed, actors=2)
    return (result.path / "checkpoint.safetensors").read_bytes()


def test_a_serial_run_repeats_bit_for_bit_and_every_setting_changes_it():
    same = weights_after("first")
    assert weights_after("second") == same
    changes = {
        **{f"agent.{switch}": False for switch in ("double", "prioritized", "dueling", "distributional", "noisy")},
        "agent.n_step": 1,
        "agent.linear": True,
        "agent.munchausen": True,
        "agent.distribution": "implicit",
        "actor.precision": "bfloat16",
        "agent.layer_norm": False,
        "agent.epsilon": "ladder",
        "agent.support": [-5, 5],
        "agent.sigma0": 0.1,
        "agent.gamma": 0.5,
        "agent.gamma_steps": 500,
        "agent.bursts": 0.1,
        "agent.unbiased_mean": False,
        "env.statistics": "moments",
        "actor.noise_every_steps": 5,
        "env.clip_rewards": True,
        "env.normalize": False,
        "replay.alpha": 0.9,
        "replay.beta": 0.1,
        "learner.learning_rate_steps": 400,
        "learner.max_gradient_norm": 0.01,
        "learner.precision": "bfloat16",
        "learner.target_every_updates": 3,
        "learner.adam_epsilon": 0.1,
        "learner.average_updates": 0,
        "replay.recency": 0,
    }
    assert [key for key, value in changes.items() if weights_after(key, {key: value}) == same] == []
    assert weights_after("rising", {"replay.beta": 0.1, "replay.beta_steps": 400}) != weights_after(
        "low", {"replay.beta": 0.1}
    )
    assert weights_after("other seed", seed=1) != same
