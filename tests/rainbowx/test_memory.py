"""An agent with memory, as its user meets it."""

from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rainbowx
import toys
from rainbowx_core.errors import RainbowxError
from rigs import Roles, exported, quick_train

SHORT = {"actor.block_steps": 4, "replay.sequence_steps": 8, "replay.burn_in_steps": 4, "learner.batch_size": 64}
MEMORY = SHORT | {"agent.memory": True, "agent.hidden": 32}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quick_train(toys.Recall, tmp_path_factory.mktemp("memory"), 3000, MEMORY)


def last_action(policy, shown):
    policy.reset()
    return [policy.act(observation) for observation in (shown, 2, 2, 2)][-1]


def test_a_cue_is_recalled_with_memory_and_not_without(run):
    assert rainbowx.evaluate(run, episodes=50)["mean_return"] == run.best_return == 1
    assert [last_action(run.policy(), shown) for shown in (0, 1)] == [0, 1]
    assert 0.3 < rainbowx.evaluate(quick_train(toys.Recall, "forgetful", 600), episodes=200)["mean_return"] < 0.7


def test_r2d2_recalls_it_and_resumes_with_other_sequences():
    first = quick_train(toys.Recall, "run", 3000, SHORT | {"agent.hidden": 32}, agent="r2d2")
    changes = {"replay.sequence_steps": 4, "replay.burn_in_steps": 0, "actor.block_steps": 2, "agent.n_step": 1}
    second = rainbowx.resume(first, steps=3500, settings=changes, serial=True, quiet=True)
    assert second.updates > first.updates
    assert rainbowx.evaluate(second, episodes=20, weights="latest")["mean_return"] == 1


def test_a_batch_keeps_a_state_for_each_environment(run):
    envs = SyncVectorEnv([partial(toys.Recall, delay) for delay in (3, 2, 4)], autoreset_mode=AutoresetMode.SAME_STEP)
    batch, singles = run.policy(), [run.policy() for _ in range(3)]
    observations, rewards = envs.reset(seed=0)[0], np.zeros(3)
    for _ in range(20):
        each = list(zip(singles, observations, rewards, strict=True))
        wanted = [policy.q_values(observation, reward=reward) for policy, observation, reward in each]
        np.testing.assert_allclose(batch.q_values_batch(observations, rewards=rewards), wanted, atol=1e-5)
        actions = batch.act_batch(observations, rewards=rewards)
        assert actions.tolist() == [policy.act(observation, reward=reward) for policy, observation, reward in each]
        observations, rewards, ended, _, _ = envs.step(actions)
        batch.reset(ended)
        for row in np.flatnonzero(ended):
            singles[row] = run.policy()
    for mistake, message in (
        (lambda: batch.act(0), "remembers 3 environments, not 1"),
        (lambda: batch.reset([0, 1, 2]), "one truth value for each"),
        (lambda: batch.act_batch(observations, rewards=[1]), "one finite reward"),
    ):
        with pytest.raises(RainbowxError, match=message):
            mistake()


def test_the_exported_model_takes_and_gives_the_state():
    def make():
        env = toys.Lamps()
        env.step = lambda action: (1, float(action[0]), False, env.np_random.random() < 0.2, {})
        return env

    result = quick_train(make, "run", 500, MEMORY | {"agent.memory_units": 8})
    session, policy = exported(result), result.policy()
    state, action, values = np.zeros((1, 9), np.float32), np.array([[99, -5, 3]]), []  # the first is not read
    for observation, reward in ((0, 8.0), (1, -1.0), (1, 0.0), (0, 1.0)):
        inputs = {"observation": np.array([observation]), "last_action": action, "last_reward": np.float32([reward])}
        q_values, state = session.run(["q_values", "next_state"], inputs | {"state": state})
        np.testing.assert_allclose(q_values[0], policy.q_values(observation, reward=reward), atol=1e-4)
        values.append(np.allclose(q_values[0], policy.q_values(observation)))
        action = policy.act(observation, reward=reward)[None] - [-1, 5, 0]
    assert values == [True, False, True, False]  # a reward that is left out counts as 0


def test_a_reward_that_never_varied_need_not_be_told():
    policy = quick_train(toys.time_limited, "run", 400, MEMORY).policy()
    policy.act([0.0])
    assert policy.q_values([0.0], reward=1).tolist() == policy.q_values([0.0]).tolist()


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (toys.Masked, "linear"),
        (partial(toys.Signal, "nested"), "iqn"),
        (partial(toys.Signal, "colour_last"), "rainbow"),
    ],
)
def test_any_agent_takes_memory(env, agent):
    settings = SHORT | {"agent.memory": True, "replay.samples_per_insert": 1, "replay.capacity": 500}
    result = quick_train(env, "run", 400, settings | {"eval.max_episode_steps": 5}, agent=agent)
    assert result.updates > 0 and np.isfinite(
        rainbowx.evaluate(result, env=env if callable(env) else None, episodes=1)["mean_return"]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replay.sequence_steps": 8}, "no effect, because agent.memory is false"),
        ({"agent.memory": True, "replay.sequence_steps": 10, "learner.batch_size": 32}, "must be a multiple"),
        ({"agent.memory": True, "actor.block_steps": 500}, r"at least twice actor\.block_steps"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(RainbowxError, match=message):
        Roles(toys.Recall, settings)


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({}, (512, 256, 16)),
        ({"agent.name": "r2d2"}, (480, 80, 40)),
        ({"agent.name": "r2d2", "learner.batch_size": 32}, (32, 16, 28)),
        ({"learner.batch_size": 640}, (640, 160, 16)),
        ({"learner.batch_size": 1}, (1, 1, 8)),
        ({"replay.sequence_steps": "1e3"}, (2000, 1000, 16)),
    ],
)
def test_the_sizes_that_are_not_asked_for_fit_those_that_are(settings, sizes):
    found = Roles("CartPole-v1", {"agent.memory": True} | settings).settings
    assert (found.learner.batch_size, found.replay.sequence_steps, found.actor.block_steps) == sizes
