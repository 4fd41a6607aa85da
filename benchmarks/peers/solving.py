"""Trains one of Stable-Baselines3's or SBX's algorithms until it solves a task. This runs in their environments."""

import ast
import os
import time
from importlib.metadata import distribution

import numpy as np
import yaml
from scipy.stats import t as student
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

EVERY_STEPS = 2_500


class UntilSolved(BaseCallback):
    """rainbowx's own test: 10 episodes reach the goal, and 100 fresh ones clear it by their margin of error.

    The clock runs from the launch, and stands still while they are played.
    """

    def __init__(self, envs, goal, most_seconds):
        super().__init__()
        self.envs, self.goal, self.most_seconds = envs, goal, most_seconds
        self.start, self.due, self.solved = float(os.environ["LAUNCHED"]), EVERY_STEPS, False

    @property
    def seconds(self):
        return time.time() - self.start

    def _on_step(self):
        if self.num_timesteps >= self.due:
            self.due, paused_at = self.due + EVERY_STEPS, time.time()
            self.solved = self._passes()
            self.start += time.time() - paused_at
        return not self.solved and self.seconds < self.most_seconds

    def _passes(self):
        if isinstance(self.envs, VecNormalize):
            sync_envs_normalization(self.training_env, self.envs)
        if evaluate_policy(self.model, self.envs, 10)[0] < self.goal:
            return False
        returns = evaluate_policy(self.model, self.envs, 100, return_episode_rewards=True)[0]
        return bool(np.mean(returns) - student.ppf(0.975, 99) * np.std(returns, ddof=1) * (2 / 100) ** 0.5 >= self.goal)


def tuned(algorithm, env):
    """The settings of RL Baselines3 Zoo, with its `lin_` schedules and its policies' arguments spelt out."""
    file = distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{algorithm.lower()}.yml")
    settings = yaml.safe_load(file.read_text())[env]
    for key, value in settings.items():
        if str(value).startswith("lin_"):
            settings[key] = lambda left, first=float(value[4:]): left * first
        elif key == "policy_kwargs":
            call = ast.parse(value, mode="eval").body
            settings[key] = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    return settings


def solve(library, algorithm, env, goal, seed, most_seconds):
    settings, seed = tuned(algorithm, env), int(seed)
    steps, gamma = int(settings.pop("n_timesteps")), settings.get("gamma", 0.99)
    training, playing = make_vec_env(env, settings.pop("n_envs", 1), seed), make_vec_env(env, 10, seed + 1000)
    if settings.pop("normalize", False):
        training, playing = VecNormalize(training, gamma=gamma), VecNormalize(playing, training=False)
    model = getattr(library, algorithm)(env=training, seed=seed, device="cpu", **settings)
    watcher = UntilSolved(playing, float(goal), float(most_seconds))
    model.learn(steps, watcher)
    return {"solved": watcher.solved, "seconds": watcher.seconds, "steps": model.num_timesteps}
