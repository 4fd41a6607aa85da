"""Trains one of Stable-Baselines3's or SBX's algorithms until it solves a task. This runs in their environments."""

import os
import runpy
import time
from importlib.metadata import distribution
from pathlib import Path

import gymnasium
import numpy as np
import yaml
from gymnasium.wrappers import FlattenObservation, TimeLimit
from scipy.stats import t as student
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

EVERY_STEPS = 2_500  # between tests, or a tenth of the steps so far
# The Zoo has none for MinAtar. These are for dense networks, the only ones that both libraries have for small images.
MINATAR = {
    "PPO": {"n_envs": 32, "n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-3, "ent_coef": 0.01},
    "DQN": {
        "n_envs": 4,
        "train_freq": 2,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 5_000,
        "learning_rate": 5e-4,
        "target_update_interval": 1_000,
        "exploration_fraction": 0.01,
        "policy_kwargs": {"net_arch": [128, 128]},
    },
}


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
            self.due, paused_at = self.due + max(EVERY_STEPS, self.due // 10), time.time()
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


def tuned(algorithm, env, nn):
    """The settings of RL Baselines3 Zoo, with its `lin_` schedules and its policies' arguments spelt out.

    `nn` has the library's activations.
    """
    if env.startswith("MinAtar/"):
        return MINATAR[algorithm] | {"policy": "MlpPolicy", "n_timesteps": 5_000_000}
    name, env = ("ppo_lstm", "CartPoleNoVel-v1") if algorithm == "RecurrentPPO" else (algorithm.lower(), env)
    file = distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{name}.yml")
    settings = yaml.safe_load(file.read_text())[env.replace("-v5", "-v4")]  # its MuJoCo tasks are a version behind
    for key, value in settings.items():
        if str(value).startswith("lin_"):
            settings[key] = lambda left, first=float(value[4:]): left * first
        elif key == "policy_kwargs":
            settings[key] = eval(value, {"nn": nn})  # the Zoo writes them in Python
    return settings


def maker(env):
    if env.startswith("tasks:"):
        return runpy.run_path(Path(__file__).parent.parent / "tasks.py")[env.removeprefix("tasks:")]
    if not env.startswith("MinAtar/"):
        return env
    from minatar.gym import register_envs

    register_envs()
    return lambda: TimeLimit(FlattenObservation(gymnasium.make(env, disable_env_checker=True)), 10_000)


def build(kind, nn, env, seed):
    """The model, the environments to test it on, and the steps that its schedules span."""
    settings = tuned(kind.__name__, env, nn)
    steps, gamma = int(settings.pop("n_timesteps")), settings.get("gamma", 0.99)
    make = maker(env)
    training, playing = make_vec_env(make, settings.pop("n_envs", 1), seed), make_vec_env(make, 10, seed + 1000)
    if settings.pop("normalize", False):
        training, playing = (
            VecNormalize(training, gamma=gamma),
            VecNormalize(playing, training=False, norm_reward=False),
        )
    return kind(env=training, seed=seed, device="cpu", **settings), playing, steps


def jobs(find_algorithm, nn):
    def solve(algorithm, env, goal, seed, most_seconds):
        model, playing, steps = build(find_algorithm(algorithm), nn, env, int(seed))
        watcher = UntilSolved(playing, float(goal), float(most_seconds))
        model.learn(steps, watcher)
        return {"solved": watcher.solved, "seconds": watcher.seconds, "steps": model.num_timesteps}

    def score(algorithm, env, seed, seconds, episodes):
        """Of the last weights, after so many seconds of the processor."""
        model, playing, _ = build(find_algorithm(algorithm), nn, env, int(seed))
        deadline = time.process_time() + float(seconds)
        model.learn(10**9, lambda *variables: time.process_time() < deadline)
        sync_envs_normalization(model.get_env(), playing)
        return {"score": float(evaluate_policy(model, playing, int(episodes))[0]), "steps": model.num_timesteps}

    return solve, score
