"""RLlib's DQN with every Rainbow switch that it has, in one process, and its prioritized buffer."""

import itertools

import ale_py
import gymnasium
import numpy as np
import work
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

CAPACITY = work.CAPACITY // 4  # it keeps whole stacks


def make_pong(**_):
    gymnasium.register_envs(ale_py)
    game = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0)
    return wrap_atari_for_new_api_stack(game, dim=84, framestack=4)


def make_config():
    gymnasium.register("WrappedPong-v0", make_pong)
    buffer = {"type": "PrioritizedEpisodeReplayBuffer", "capacity": CAPACITY, "alpha": 0.5, "beta": 0.5}
    model = DefaultModelConfig(
        conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]], head_fcnet_hiddens=[512]
    )
    return (
        DQNConfig()
        .environment("WrappedPong-v0")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=work.ENVS, rollout_fragment_length=4)
        .rl_module(model_config=model)
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=64)
        .training(num_atoms=51, n_step=3, dueling=True, double_q=True, replay_buffer_config=buffer)
        .training(train_batch_size_per_learner=work.TRAINING_BATCH, training_intensity=work.SAMPLES_PER_STEP)
        .training(num_steps_sampled_before_learning_starts=256)
    )


def acting():
    runner = SingleAgentEnvRunner(config=make_config())
    return work.per_second(lambda: sum(map(len, runner.sample(num_timesteps=512))))


def training():
    algorithm, trained = make_config().build_algo(), 0

    def train():
        nonlocal trained
        learners = algorithm.train().get("learners", {})
        before, trained = trained, learners.get("default_policy", {}).get("num_module_steps_trained_lifetime", 0)
        return float(trained - before)

    return work.per_second(train, work.TRAINING_SECONDS)


def replay(frames):
    buffer, before = PrioritizedEpisodeReplayBuffer(CAPACITY, alpha=0.5), work.resident_bytes()
    stacks = work.recorded_stacks(frames)
    while buffer.get_num_timesteps() < CAPACITY - 1000:
        for observations in np.stack(list(itertools.islice(stacks, 129)), 1):
            steps = {"actions": [0] * 128, "rewards": [0.0] * 128}
            buffer.add(SingleAgentEpisode(observations=list(observations), len_lookback_buffer=0, **steps).to_numpy())
    stored = (work.resident_bytes() - before) / buffer.get_num_timesteps()

    def sample():
        buffer.sample(work.REPLAY_BATCH, n_step=3, beta=0.5, gamma=0.99)
        buffer.update_priorities(work.priorities(work.REPLAY_BATCH))
        return work.REPLAY_BATCH

    return {"samples_per_second": work.per_second(sample), "bytes_per_transition": stored}


work.main(acting, training, replay)
