"""Stable-Baselines3's DQN with the tuned settings of RL Baselines3 Zoo, until it solves a task."""

import ast
import time
from importlib.metadata import distribution

import gymnasium
import work
import yaml
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

EVERY_STEPS = 2_500
MOST_SECONDS = 240


class UntilSolved(BaseCallback):
    """10 episodes must reach the goal, and then 100 fresh ones. The clock stands still while they are played."""

    def __init__(self, env, seed):
        super().__init__()
        self.envs, self.goal = make_vec_env(env, 10, seed + 1000), gymnasium.spec(env).reward_threshold
        self.evaluating_seconds, self.solved = 0, False

    def _on_step(self):
        if self.num_timesteps % EVERY_STEPS == 0:
            start = time.process_time()
            self.solved = all(evaluate_policy(self.model, self.envs, count)[0] >= self.goal for count in (10, 100))
            self.evaluating_seconds += time.process_time() - start
        return not self.solved and self.seconds < MOST_SECONDS

    @property
    def seconds(self):
        """Of its one thread, so at most the wall clock's."""
        return time.process_time() - self.evaluating_seconds


def solve(env, seed):
    tuned = yaml.safe_load(distribution("rl_zoo3").locate_file("rl_zoo3/hyperparams/dqn.yml").read_text())[env]
    steps, layers = int(tuned.pop("n_timesteps")), tuned.pop("policy_kwargs").removeprefix("dict(net_arch=")[:-1]
    model = DQN(env=env, seed=int(seed), device="cpu", policy_kwargs={"net_arch": ast.literal_eval(layers)}, **tuned)
    watcher = UntilSolved(env, int(seed))
    model.learn(steps, watcher)
    return {"solved": watcher.solved, "seconds": watcher.seconds, "steps": model.num_timesteps}


work.main(solve)
