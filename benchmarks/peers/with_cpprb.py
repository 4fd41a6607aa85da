"""cpprb's prioritized buffer, with its stacks compressed and the next observation shared. One-step, its quickest."""

import itertools

import numpy as np
import work
from cpprb import PrioritizedReplayBuffer


def replay(frames):
    recorded = list(itertools.islice(work.recorded_stacks(frames), 1000))
    episodes = np.stack(recorded, 1).transpose(0, 1, 3, 4, 2)  # it wants the stack last
    before = work.resident_bytes()
    columns = {"obs": {"shape": (84, 84, 4), "dtype": np.uint8}, "act": {}, "rew": {}, "done": {}}
    buffer = PrioritizedReplayBuffer(work.CAPACITY, columns, alpha=0.5, next_of="obs", stack_compress="obs")
    zeros = np.zeros(len(recorded) - 1)
    for stacks in itertools.islice(itertools.cycle(episodes), work.CAPACITY // len(zeros) + 1):
        buffer.add(obs=stacks[:-1], next_obs=stacks[1:], act=zeros, rew=zeros, done=zeros)
        buffer.on_episode_end()
    stored = work.resident_bytes() - before

    def sample():
        batch = buffer.sample(work.REPLAY_BATCH, beta=0.5)
        buffer.update_priorities(batch["indexes"], work.priorities(work.REPLAY_BATCH))
        return work.REPLAY_BATCH

    return {"samples_per_second": work.per_second(sample), "bytes_per_transition": stored / work.CAPACITY}


work.main(replay)
