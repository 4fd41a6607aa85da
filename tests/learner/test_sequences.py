"""Sequences as the learner sees them, against whole episodes that are played again one step at a time."""

import itertools
from functools import cache

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv

import toys
from rainbowx_agent.memory import Past
from rainbowx_agent.scan import scan
from rainbowx_core.messages import Request
from rainbowx_learner.feed import Feed
from rainbowx_learner.update import Update
from rigs import Roles

CPU = torch.device("cpu")


@pytest.mark.parametrize("steps", [*range(1, 14), 24, 47, 64])
def test_the_scan_and_its_gradient_equal_a_loops(steps):
    keep, added, weights = torch.rand(3, steps, 2, 3, dtype=torch.float64)
    keep, first = (keep * (keep > 0.1)).requires_grad_(), torch.randn(2, 3, dtype=torch.float64)
    added.requires_grad_()
    looped = list(itertools.accumulate(range(steps), lambda state, t: keep[t] * state + added[t], initial=first))
    results = [
        (states, *torch.autograd.grad((states * weights).sum(), (keep, added)))
        for states in (scan(keep, added, first), torch.stack(looped[1:]))
    ]
    torch.testing.assert_close(*results)


class Pipeline:
    """Counting environments under fixed weights, so that a stored state must equal one that is worked out afresh."""

    def __init__(self, folder, lengths, settings, vector=lambda make: make()):
        self.log = {}
        settings = {
            "run.preset": "classic",
            "agent.memory": True,
            "agent.memory_units": 5,
            "agent.noisy": False,
            "agent.distributional": False,
            "agent.value_scale": "linear",
            "agent.gamma": 0.9,
            "env.normalize": False,
            "actor.envs": 3,
            "replay.recency": 0,
            "replay.min_size": 1,
            "replay.alpha": 0,
            "replay.samples_per_insert": 0,
            "learner.batches_per_request": 1,
            "learner.learning_rate": 1e-30,
        } | settings
        self.roles = roles = Roles(lambda: vector(lambda: toys.Counting(lengths, self.log)), settings, folder)
        self.update = update = Update(roles.settings, roles.spec, CPU)
        update.online.memory.reward_gain.fill_(0.7)
        update.online.unpack(update.online.pack())  # as rounded for the actors
        roles.publish(update.online, updates=0)
        update.copy_to_target()
        self.service, self.feed = roles.make("replay"), Feed(roles.plan, roles.channel, CPU)
        self.naive_features = cache(self.naive_features)

    def restart_service(self):
        self.service = self.roles.make("replay")
        self.roles.channel.receive([Request])
        self.feed = Feed(self.roles.plan, self.roles.channel, CPU)

    def load_batch(self):
        """Gives each row's environment, episode and step."""
        update, batches = self.update, None
        while batches is None:
            self.service.step(0)
            batches = self.feed.take(0)
        self.batches = batches
        batches.priorities.fill_(1)
        self.feed.ring.gather(batches.places[0], update.stacks.flatten(0, 2))
        update.columns.copy_(batches.columns[0])
        update.states.copy_(batches.states[0])
        return list(map(tuple, update.stacks[0, :, -1].view(torch.int64).tolist()))

    @torch.no_grad()
    def naive_features(self, serial, episode, step):
        network, stack = self.update.online, self.roles.settings.env.frame_stack
        frames = [[serial, episode, max(0, step - back)] for back in reversed(range(stack))]
        seen = network.torso.dense(torch.tensor(frames).flatten().float()).relu()
        seen = (seen - seen.mean()) / (seen.var(correction=0) + 1e-5).sqrt()
        told = torch.zeros(4)
        if step:
            action, reward = self.log[serial][episode]["steps"][step - 1]
            told[0], told[1 + action] = np.arcsinh(0.7 * reward), 1
        gates, state = network.memory.cell(torch.cat([seen, told * 4])).chunk(2)  # √64 / 2
        if step:
            keep = (gates + torch.linspace(-2, np.log(1000), 5)).sigmoid()
            state = keep * self.naive_features(serial, episode, step - 1)[-5:] + (1 - keep) * state
        return torch.cat([seen, state])


@pytest.mark.parametrize(
    ("n", "stack", "block_steps", "trained", "burn_in", "lengths", "pooled"),
    [
        (3, 1, 4, 8, 4, (1, 2, 3, 4, 29), False),
        (1, 3, 1, 3, 0, (1, 2, 7), False),
        (5, 2, 2, 4, 3, (4, 5, 6), False),
        (2, 1, 3, 3, 3, (1,), False),
        (3, 2, 1, 5, 2, (1, 2, 11), True),
        (2, 1, 4, 8, 2, (1, 3, 17), True),
    ],
)
def test_states_and_targets_equal_those_of_whole_episodes(
    n, stack, block_steps, trained, burn_in, lengths, pooled, tmp_path, monkeypatch
):
    """Two actors, one of which is replaced. A block is lost, the service restarts, and the ring wraps."""
    monkeypatch.setattr("rainbowx_actors.actor.UNTOLD_SHARE", 0)
    capacity = 18 * block_steps + 1
    settings = {"agent.n_step": n, "env.frame_stack": stack, "actor.block_steps": block_steps}
    settings |= {"replay.sequence_steps": trained, "replay.burn_in_steps": burn_in, "replay.capacity": capacity}
    settings |= {"learner.batch_size": capacity * trained}  # one from each stratum is every sequence
    line = Pipeline(tmp_path, lengths, settings, *([lambda make: SyncVectorEnv([make] * 3)] if pooled else []))
    roles, update, log, network = line.roles, line.update, line.log, line.update.online
    actors, seen, longest = [roles.make("actor", index) for index in range(2)], set(), 0
    for turn in range(24):
        if turn == 7:
            roles.block_from(actors[0])
        if turn == 13:
            line.restart_service()
        if turn == 17:
            actors[0] = roles.make("actor", restarts=1)
        line.service._insert(roles.block_from(actors[turn % 5 // 4]))
        rows, columns = line.load_batch(), update.layout.split(update.columns)
        with torch.no_grad():
            past = Past(columns.before, update.states, burn_in + trained + n)
            features = network.features(network.prepare_frames(update.stacks[0]), past=past)
        used, ahead = np.flatnonzero(columns.weight), columns.ahead[0].long().tolist()
        actions, rewards, discounts = columns.action[:, 0].tolist(), columns.reward.tolist(), columns.discount.tolist()
        for row in used:
            serial, episode, step = rows[row]
            record = log[serial][episode]
            window = record["steps"][step : step + n]
            over = record["ending"] == "terminated" and step + len(window) == len(record["steps"])
            assert actions[row] == window[0][0]
            assert abs(rewards[row] - sum(0.9**k * reward for k, (_, reward) in enumerate(window))) < 1e-5
            assert abs(discounts[row] - (0 if over else 0.9 ** len(window))) < 1e-6
            assert over or rows[ahead[row]] == (serial, episode, step + len(window))
            seen.add(rows[row])
        checked = [*used, *(ahead[row] for row in used)]
        naive = torch.stack([line.naive_features(*rows[row]) for row in checked])
        torch.testing.assert_close(features[checked], naive, atol=1e-4, rtol=1e-4)
        longest = max(longest, *(columns.weight.view(-1, capacity) > 0).sum(0).tolist())
    assert len(seen) == line.service.env_steps  # every step is trained on
    assert longest > block_steps or lengths == (1,)  # sequences reach across blocks


def test_the_loss_and_the_priorities_are_r2d2s(tmp_path, monkeypatch):
    monkeypatch.setattr("rainbowx_actors.actor.UNTOLD_SHARE", 0)
    settings = {"agent.n_step": 2, "actor.block_steps": 3, "replay.sequence_steps": 6, "replay.burn_in_steps": 3}
    line = Pipeline(tmp_path, (2, 9, 14), settings | {"learner.batch_size": 42, "replay.alpha": 1})
    roles, update, actor = line.roles, line.update, line.roles.make("actor")
    for _ in range(5):
        line.service._insert(roles.block_from(actor))
    update.target.output_layers[0].weight.mul_(-2)
    rows, columns = line.load_batch(), update.layout.split(update.columns)
    errors, loss = [[] for _ in range(7)], 0
    for row in np.flatnonzero(columns.weight):
        now, after = (line.naive_features(*rows[each])[None] for each in (row, int(columns.ahead[0, row])))
        value = update.target.outputs(after)[0, update.online.outputs(after).argmax(), 0]
        taken = update.online.outputs(now)[0, int(columns.action[row]), 0]
        error = abs(taken - columns.reward[row] - columns.discount[row] * value).item()
        errors[row % 7].append(error)
        loss += columns.weight[row].item() * error**2 / 2 / (7 * 11)
    assert columns.weight.max() == pytest.approx(11 / 6)  # so the mean is over 6 steps of each, not 11 frames
    update()
    assert update.loss.item() == pytest.approx(loss, rel=1e-3)
    np.testing.assert_allclose(update.priorities, [0.9 * max(each) + 0.1 * np.mean(each) for each in errors], 1e-3)


def test_a_sequences_priority_is_that_of_each_step_in_its_last_chunk(tmp_path):
    line = Pipeline(tmp_path, (50,), {"actor.block_steps": 4, "replay.capacity": 22, "replay.alpha": 1})
    store, actor = line.service.store, line.roles.make("actor")
    for _ in range(2):
        line.service._insert(line.roles.block_from(actor))
    before = store.tree.masses[:22].copy()  # keys 22 and 23 have taken the slots of 0 and 1
    assert len(set(before)) > 3 and before[0] == before[21]
    store.update(np.array([1, 3, 14]), np.float32([5, 7, 9]))
    before[2:4], before[12:16] = 7, 9
    assert store.tree.masses[:22].tolist() == before.tolist()


def test_some_episodes_are_played_without_being_told_any_reward(tmp_path):
    line = Pipeline(tmp_path, (4,), {"actor.block_steps": 1600, "replay.sequence_steps": 3200})
    block = line.roles.block_from(line.roles.make("actor"))
    records = np.frombuffer(block.transitions, line.service.store.contents.dtype)
    untold = np.isnan(records[records["trained"]]["last_reward"].reshape(-1, 4)[:, 1:])
    assert (untold.all(1) == untold.any(1)).all() and untold.mean() == pytest.approx(0.25, abs=0.04)
