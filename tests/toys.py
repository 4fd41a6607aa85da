"""Small environments whose right answers are known. Workers import this module by name."""

import fcntl
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

ONE_NUMBER = spaces.Box(-1, 1, (1,), np.float32)


class Counting(gymnasium.Env):
    """Observes [its serial number, episode, step] in one array that it rewrites in place, and logs every step.

    Episodes take turns through `lengths`, and at random either terminate or are truncated.
    """

    observation_space = spaces.Box(0, 2**31, (3,), np.int64)
    action_space = spaces.Discrete(3)

    def __init__(self, lengths, log):
        self.lengths, self.log = lengths, log
        self.state = np.array([len(log), -1, 0])
        self.episodes = log[len(log)] = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[1:] = len(self.episodes), 0
        self.episodes.append({"steps": [], "ending": None})
        return self.state, {}

    def step(self, action):
        episode, reward = self.episodes[-1], float(self.np_random.normal())
        episode["steps"].append((action, reward))
        self.state[2] += 1
        if self.state[2] == self.lengths[(self.state[0] + self.state[1]) % len(self.lengths)]:
            episode["ending"] = "terminated" if self.np_random.random() < 0.5 else "truncated"
        return self.state, reward, episode["ending"] == "terminated", episode["ending"] == "truncated", {}


class Bandit(gymnasium.Env):
    """One step."""

    observation_space = ONE_NUMBER

    def __init__(self, payouts=(0, 1), start=0, seconds=0):
        self.payouts, self.start, self.seconds = payouts, start, seconds
        self.action_space = spaces.Discrete(len(payouts), start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.seconds:
            time.sleep(self.seconds)
        return np.zeros(1, np.float32), self.payouts[action - self.start], True, False, {}


class Endless(Bandit):
    def __init__(self, reward=1.0, seconds=0):
        super().__init__((reward, reward), seconds=seconds)

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, False, False, {}


def time_limited(reward=1.0):
    return TimeLimit(Endless(reward), 5)


class Chain(gymnasium.Env):
    """Two states. In the first, action 0 ends with 0.2 and action 1 moves on; in the second both pay 1 and end.

    So Q is [[0.2, gamma], [1, 1]] × scale under any behaviour, whatever n is.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.random() < 0.3)
        return self.state, {}

    def step(self, action):
        if self.state == 0 and action == 1:
            self.state = 1
            return 1, 0.0, False, False, {}
        return self.state, self.scale * (1.0 if self.state else 0.2), True, False, {}


class Masked(gymnasium.Env):
    """Two steps. Action 2 pays 10, but is legal in the second step only after action 1 in the first; action 1 pays 1.

    That is only in the mask, so the network cannot tell. The mask after the last step is empty.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.mask = 0, np.array([1, 1, 0], np.int8)
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action], "an illegal action was taken"
        if self.state == 0:  # action 1 leads to where action 2 is legal
            self.state, self.mask = 1, np.array([1, 1, action], np.int8)
            return 1, 0.0, False, False, {"action_mask": self.mask}
        return 1, (0.0, 1.0, 10.0)[action], True, False, {"action_mask": np.zeros(3, np.int8)}


class Lamps(gymnasium.Env):
    """One step, in which one of two things is shown. Each element of the action that is as that one wants earns 1."""

    observation_space = spaces.Discrete(2)
    KINDS = (
        (spaces.MultiDiscrete([3, 3, 2], start=[-1, 5, 0]), [[-1, 7, 1], [1, 5, 1]]),
        (spaces.MultiBinary([2, 2]), [[[0, 1], [1, 1]], [[1, 0], [1, 0]]]),
        (spaces.Box(np.float32([-2, 0, 7]), np.float32([2, 1, 7])), [[-1, 1, 7], [2, 0.25, 7]]),
        (spaces.Box(0, 100, (), np.uint8), [100, 50]),
    )

    def __init__(self, kind=0):
        self.action_space, self.wanted = self.KINDS[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(2))
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == self.action_space.dtype, action
        return 0, float(np.sum(action == self.wanted[self.shown])), True, False, {}


class Recall(gymnasium.Env):
    """Shows 0 or 1, and then 2 for `delay` steps. The last action earns 1 if it is what was shown."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=3):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown, self.left = int(self.np_random.integers(2)), self.delay
        return self.shown, {}

    def step(self, action):
        self.left -= 1
        return 2, float(self.left < 0 and action == self.shown), self.left < 0, False, {}


def _spot(shape, dtype, on, off=0):
    """The last element alone tells the two observations apart."""

    def observation(side):
        values = np.full(shape, off, dtype)
        values.flat[-1] = on if side else off
        return values

    return observation


def _half(shape, dtype, on):
    def observation(side):
        values = np.zeros(shape, dtype)
        values.flat[values.size // 2 :] = on * side
        return values

    return observation


def _box(shape, dtype, high=255):
    return spaces.Box(0, high, shape, dtype)


# Each is a space, and the observation that asks for action 0 or 1.
SIGNALS = {
    "discrete": (spaces.Discrete(5, start=-2), lambda side: (-2, 2)[side]),
    "multi_discrete": (spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), lambda side: np.array([[1, side]])),
    "multi_binary": (spaces.MultiBinary((2, 3)), _spot((2, 3), np.int8, 1)),
    "scalar": (_box((), np.float32), _spot((), np.float32, 3)),
    "tiny": (_box((3,), np.float32), _spot((3,), np.float32, 1e-9)),
    "far_from_zero": (_box((3,), np.float64, 1e13), _spot((3,), np.float64, 1e12 + 1, 1e12)),
    "uint16": (_box((3,), np.uint16, 60000), _spot((3,), np.uint16, 50000)),
    "ram": (_box((128,), np.uint8), _spot((128,), np.uint8, 1)),
    "codes": (_box((7, 7, 3), np.uint8), _spot((7, 7, 3), np.uint8, 2)),
    "grey_40": (_box((40, 40), np.uint8), _half((40, 40), np.uint8, 200)),
    "float_first": (_box((3, 20, 30), np.float32, 1), _half((3, 20, 30), np.float32, 0.5)),
    "colour_last": (_box((64, 140, 3), np.uint8), _half((64, 140, 3), np.uint8, 255)),
    "nested": (
        spaces.Dict(a=spaces.Tuple((spaces.Discrete(2), _box((2,), np.float16))), b=_box((6, 6, 2), bool, 1)),
        lambda side: {"a": (side, np.ones(2, np.float16)), "b": np.zeros((6, 6, 2), bool)},
    ),
}


class Signal(gymnasium.Env):
    """One step, which pays 1 for the action that the observation asks for. Actions are 5 and 6."""

    action_space = spaces.Discrete(2, start=5)

    def __init__(self, kind):
        self.observation_space, self.observe = SIGNALS[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.observe(self.side), {}

    def step(self, action):
        assert action in (5, 6)
        return self.observe(0), float(action - 5 == self.side), True, False, {}


class Faulty(Bandit):
    """Goes wrong at its step number `after`. With `once`, only if that file does not exist yet."""

    def __init__(self, fault, after=100, once=None):
        super().__init__()
        self.fault, self.left, self.once = fault, after, once

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left == 0 and not (self.once and os.path.exists(self.once)):
            if self.once:
                Path(self.once).touch()
            match self.fault:
                case "raise":
                    raise ValueError("the gearbox [/jammed]")
                case "hang":
                    time.sleep(3600)
                case "reward":
                    reward = float("nan")
                case "observation":
                    return np.full(1, np.nan, np.float32), reward, False, False, {}
                case "shape":
                    return np.zeros(2, np.float32), reward, False, False, {}
                case "old_api":
                    return observation, reward, True, {}
        return observation, reward, *rest


class Simulator(Bandit):
    """Notes its calls in the file `book`. Each may take some `seconds`. It pays 1 for action 1, for `length` steps.

    With `licensed`, only one can be open at a time. `fault` is what a call does from its `after`th time in a process.
    """

    calls = 0  # of the faulty kind

    def __init__(self, book, seconds=None, length=5, licensed=False, fault=None, call="step", after=1):
        super().__init__()
        self.book, self.slow, self.length, self.fault, self.call, self.after = (
            book,
            seconds or {},
            length,
            fault,
            call,
            after,
        )
        if licensed:
            self.licence = os.open(book, os.O_CREAT | os.O_WRONLY)
            fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.note("make")

    def note(self, call):
        if call == self.call and self.fault is not None:
            Simulator.calls += 1
            if Simulator.calls >= self.after:
                time.sleep(3600) if self.fault == "hang" else os._exit(self.fault)
        time.sleep(self.slow.get(call, 0))
        with open(self.book, "a") as file:
            file.write(f"{call} {os.getpid()}-{id(self)}\n")

    def reset(self, *, seed=None, options=None):
        self.note("reset")
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.note("step")
        self.steps += 1
        return np.zeros(1, np.float32), float(action), self.steps == self.length, False, {}

    def close(self):
        self.note("close")
        if hasattr(self, "licence"):
            os.close(self.licence)


class Paced(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


class Doubled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def torso(shape):
    from torch import nn

    return nn.Sequential(nn.Linear(shape[0], 7), nn.BatchNorm1d(7), nn.Tanh())


gymnasium.register("Bandit-v0", entry_point=Bandit)
