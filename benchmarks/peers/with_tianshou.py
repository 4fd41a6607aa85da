"""Tianshou's Rainbow with EnvPool, channels-last convolutions and fused Adam, and its leanest buffer."""

import itertools

import numpy as np
import torch
import work
from tianshou.algorithm import RainbowDQN
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.optim import TorchOptimizerFactory
from tianshou.data import Batch, Collector, PrioritizedVectorReplayBuffer
from tianshou.env.atari.atari_network import RainbowNet
from tianshou.utils.torch_utils import policy_within_training_step, torch_train_mode


def make_buffer():
    lean = {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": 4}
    return PrioritizedVectorReplayBuffer(work.CAPACITY, work.ENVS, alpha=0.5, beta=0.5, **lean)


def make_agent(device="cpu"):
    import envpool

    envs = envpool.make_gymnasium("Pong-v5", num_envs=work.ENVS, num_threads=torch.get_num_threads())
    network = RainbowNet(c=4, h=84, w=84, action_shape=[6], noisy_std=0.1)
    policy = C51Policy(network.to(device, memory_format=torch.channels_last), envs.action_space)
    optimiser = TorchOptimizerFactory(torch.optim.Adam, lr=6.25e-5, fused=True)
    agent = RainbowDQN(policy=policy, optim=optimiser, n_step_return_horizon=3, target_update_freq=500).to(device)
    collector = Collector(agent, envs, make_buffer(), exploration_noise=True)
    collector.reset()
    return agent, collector


def acting():
    agent, collector = make_agent()
    with policy_within_training_step(agent.policy):
        return work.per_second(lambda: collector.collect(n_step=512).n_collected_steps)


def training(batch=work.TRAINING_BATCH, device="cpu", with_acting="yes"):
    (agent, collector), batch = make_agent(device), int(batch)
    steps = max(4 * work.ENVS, batch // work.SAMPLES_PER_STEP)

    def train():
        if with_acting == "yes":
            collector.collect(n_step=steps)
        with torch_train_mode(agent):
            for _ in range(steps * work.SAMPLES_PER_STEP // batch):
                agent.update(collector.buffer, batch)
        return steps * work.SAMPLES_PER_STEP

    with policy_within_training_step(agent.policy):
        collector.collect(n_step=2048, random=True)
        return work.per_second(train, work.TRAINING_SECONDS)


def replay(frames):
    buffer, zeros = make_buffer(), np.zeros(work.ENVS, int)
    for stacks in itertools.islice(work.recorded_stacks(frames), work.CAPACITY // work.ENVS):
        buffer.add(Batch(obs=stacks, act=zeros, rew=zeros, terminated=zeros > 0, truncated=zeros > 0))
    stored = sum(array.nbytes for array in buffer._meta.values() if isinstance(array, np.ndarray))

    def sample():
        _, indices = buffer.sample(work.REPLAY_BATCH)  # with both stacks
        buffer.update_weight(indices, work.priorities(work.REPLAY_BATCH))
        return work.REPLAY_BATCH

    return {"samples_per_second": work.per_second(sample), "bytes_per_transition": stored / work.CAPACITY}


work.main(acting, training, replay)
