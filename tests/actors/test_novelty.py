import gymnasium
import numpy as np
from gymnasium import spaces

import toys
from rigs import TRANSITION, Roles


class Lock(gymnasium.Env):
    """Pays after twelve right actions of three in a row. A wrong one leads back to the start."""

    observation_space = spaces.Discrete(13)
    action_space = spaces.Discrete(3)
    CODE = (2, 0, 0, 1, 2, 1, 0, 2, 2, 1, 1, 0)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = self.state + 1 if action == self.CODE[self.state] else 0
        return self.state, float(self.state == 12), self.state == 12, False, {}


def transitions(env, settings, blocks):
    roles = Roles(env, {"actor.envs": 1, "actor.block_steps": 100} | settings)
    actor = roles.make("actor")
    roles.publish(actor.policy.network, updates=0)
    return np.concatenate([np.frombuffer(roles.block_from(actor).transitions, TRANSITION) for _ in range(blocks)])


def test_a_lock_is_opened_that_random_play_would_need_half_a_million_steps_for():
    found = transitions(Lock, {"agent.n_step": 1}, 20)["reward"]
    assert set(found) == {0, 1}  # and nothing is added to the rewards
    assert not transitions(Lock, {"agent.novelty": False}, 20)["reward"].any()


def test_an_illegal_action_is_never_taken_though_it_is_untried():
    assert set(transitions(toys.Masked, {}, 2)["action"].flat) == {0, 1, 2}  # the environment asserts legality
