"""Vector environments of the user's. test_data_path.py checks them against the oracle for single ones."""

import os
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers

import rainbowx
import toys
from rainbowx_actors.envs.source import find_source
from rainbowx_actors.envs.vector import make_vector
from rainbowx_core.settings import EnvSettings
from rigs import SMALL, quick_train


def opened(factory, seed=0):
    return closing(make_vector(find_source(EnvSettings(id="toy"), factory), 1, np.random.default_rng(seed)))


@pytest.fixture
def envpool():
    return __import__("envpool") if os.environ.get("RAINBOWX_FULL_TESTS") else pytest.importorskip("envpool")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("mode", AutoresetMode)
def test_last_observations_from_other_processes_are_true(mode):
    """The environment rewrites its array, and its episodes take 3 steps."""
    with opened(lambda: AsyncVectorEnv([lambda: toys.Counting([3], {})] * 2, autoreset_mode=mode)) as envs:
        envs.reset(np.random.default_rng(0))
        steps = []
        for _ in range(40):
            step = envs.step(np.zeros((2, 1), int))
            steps += step.final_frames[step.truncated].view(np.int64)[:, 2].tolist()
    assert len(steps) > 4 and set(steps) == {3}


class MaskedByMethod(gymnasium.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}

    def action_masks(self):
        return self.env.mask


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("make", [toys.Masked, lambda: MaskedByMethod(toys.Masked())])
def test_masks_hold(make, mode):
    """The environment asserts that, and the best legal play earns 10."""
    result = quick_train(lambda: SyncVectorEnv([make] * 4, autoreset_mode=mode), "run", 1200)
    assert result.best_return == 10 and result.episodes == result.env_steps // 2


def test_workers_train_on_a_vector_environment():
    make = partial(gymnasium.make_vec, "toys:Bandit-v0", 3, "async")
    result = rainbowx.train(make, steps=900, settings=SMALL, quiet=True, port=0)
    assert result.best_return == 1 and result.restarts == 0 and result.episodes == result.env_steps


@pytest.mark.parametrize(
    ("wrap", "settings", "cause"),
    [
        (vector_wrappers.NormalizeObservation, {}, "running statistics"),
        (vector_wrappers.NormalizeReward, {}, "running statistics"),
        (lambda env: env, {"actor.envs": 5}, "the vector environment has 3 copies"),
        (lambda env: env, {"env.max_instances": 2}, "too few"),
    ],
)
def test_what_cannot_work_is_refused(wrap, settings, cause):
    with pytest.raises(rainbowx.RainbowxError, match=cause):
        quick_train(lambda: wrap(gymnasium.make_vec("CartPole-v1", 3)), "run", settings=settings)


def test_an_envpool_follows_cartpoles_equations_and_differs_between_actors(envpool):
    make, twin = (
        partial(envpool.make_gymnasium, "CartPole-v1", num_envs=3, max_episode_steps=12),
        gymnasium.make("CartPole-v1").unwrapped,
    )
    rng, endings = np.random.default_rng(0), np.zeros(2, int)
    with opened(make, seed=1) as envs, opened(make, seed=2) as others:
        frames = envs.reset(rng).copy()
        assert not np.array_equal(frames, others.reset(rng))
        for _ in range(100):
            actions = (rng.random(3) < 0.8).astype(int)
            step = envs.step(actions[:, None])
            for row in np.flatnonzero(~step.idle):
                twin.reset()
                twin.state = frames[row].view(np.float32)
                observation, reward, terminated, *_ = twin.step(actions[row])
                assert reward == step.rewards[row] and (step.truncated[row] or terminated == step.terminated[row])
                after = (step.final_frames if step.truncated[row] else step.frames)[row].view(np.float32)
                assert step.terminated[row] or after == pytest.approx(observation, abs=1e-5)
                endings += step.terminated[row], step.truncated[row]
            frames = step.frames.copy()
    assert endings.min() > 0


def test_an_envpool_is_trained_and_scored(envpool):
    make = partial(envpool.make_gymnasium, "CartPole-v1", num_envs=4)
    score = rainbowx.evaluate(quick_train(make, "run", 600), env=make, episodes=6)
    assert score["returns"] == score["lengths"] and score["protocol"]["max_episode_steps"] == 500
    with pytest.raises(rainbowx.RainbowxError, match="batch_size"):
        quick_train(partial(make, batch_size=2), "other")
