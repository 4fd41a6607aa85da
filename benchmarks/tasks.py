"""Tasks that need memory, or an action of several dimensions."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation


class Cue(gymnasium.Env):
    """One of two cues is shown once, after `lead` steps. It must be named `delay` steps later, for a reward of 1.

    It observes the two cues, whether it is asked, and `noise` that means nothing.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(2)

    def __init__(self, delay=10, lead=0, noise=0.0):
        self.delay, self.lead, self.noise = delay, lead, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), -self.lead
        return self.observe(), {}

    def step(self, action):
        asked = self.time == self.delay
        self.time += 1
        return self.observe(), float(asked and action == self.cue), asked, False, {}

    def observe(self):
        shown, noise = self.time == 0, self.noise and self.np_random.normal(0, self.noise)
        return np.float32([shown and self.cue == 0, shown and self.cue == 1, self.time == self.delay, noise])


def cartpole_without_velocities():
    env = gymnasium.make("CartPole-v1")
    space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda observation: observation[::2], space)


def repeat_first():
    from popgym.envs import RepeatFirstEasy

    return RepeatFirstEasy()


def minigrid_memory():
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-MemoryS7-v0"))


class Dials(gymnasium.Env):
    """Six dials of ten values. One of the million settings is shown, and each dial that matches it earns 1/6."""

    observation_space = spaces.MultiDiscrete([10] * 6)
    action_space = spaces.MultiDiscrete([10] * 6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(self.observation_space.nvec)
        return self.shown, {}

    def step(self, action):
        return self.shown, self.score(action), True, False, {}

    def score(self, action):
        return float(np.mean(action == self.shown))


class Agree(Dials):
    """Four dials of five values. It earns 1 only if all have one value, any but the one that is shown."""

    observation_space = spaces.MultiDiscrete([5])
    action_space = spaces.MultiDiscrete([5] * 4)

    def score(self, action):
        return float(len(set(action.tolist())) == 1 and action[0] != self.shown[0])
