"""What the learner trains on equals what happened, checked against a log kept by the environment."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from msgspec.structs import replace

import toys
from rainbowx_actors.envs.atari import AtariVector
from rainbowx_actors.envs.source import AtariGame
from rainbowx_agent.network import Network
from rainbowx_core.messages import Reply, Request
from rainbowx_core.pulse import Pulse
from rainbowx_learner.feed import Feed
from rainbowx_learner.update import Update
from rainbowx_replay import service as service_module
from rigs import TRANSITION, Roles

CPU = torch.device("cpu")


def stacks_of(feed, places, roles):
    """[2, batch, stack, frame_bytes]"""
    out = torch.empty(len(places), roles.spec.frame_bytes, dtype=torch.uint8)
    feed.ring.gather(places, out)
    return out.view(2, roles.settings.learner.batch_size, -1, roles.spec.frame_bytes)


def expected(log, serial, episode, step, n, stack, cut, gamma=0.9):
    record = log[serial][episode]
    window = record["steps"][step : step + n]
    if cut:  # before the first later action that is not the policy's, which is 0
        window = window[:1] + list(itertools.takewhile(lambda taken: taken[0] == 0, window[1:]))
    terminal = record["ending"] == "terminated" and step + len(window) == len(record["steps"])

    def frames(newest):
        return [[serial, episode, max(0, newest - back)] for back in reversed(range(stack))]

    reward = sum(gamma**k * reward for k, (_, reward) in enumerate(window))
    return (
        frames(step),
        window[0][0],
        reward,
        0 if terminal else gamma ** len(window),
        None if terminal else frames(step + len(window)),
    )


@pytest.mark.parametrize(
    ("n", "stack", "block_steps", "lengths"),
    [
        (3, 4, 5, (1, 2, 3, 4, 19)),
        (1, 1, 1, (1, 2, 7)),
        (3, 2, 2, (1,)),
        (5, 3, 1, (4, 5, 6)),
        (2, 4, 16, (1, 2, 3, 50)),
    ],
)
@pytest.mark.parametrize("cut", [False, True])
def test_the_learner_sees_what_the_actors_saw(n, stack, block_steps, lengths, cut, monkeypatch):
    """Two interleaved actors, a tiny ring that wraps many times, small pages, and a learner that is replaced."""
    monkeypatch.setattr(service_module, "PAGE_BYTES", 1000)
    assert check_against_the_log(n, stack, block_steps, lengths, cut).env_steps == 40 * 3 * block_steps


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("n", "stack", "block_steps", "lengths"), [(3, 4, 5, (1, 2, 3, 4, 19)), (1, 1, 1, (1,)), (5, 3, 2, (4, 5, 6))]
)
def test_so_it_does_with_a_vector_environment(n, stack, block_steps, lengths, mode):
    def vector(make):
        return RecordEpisodeStatistics(SyncVectorEnv([make] * 3, autoreset_mode=mode))

    service = check_against_the_log(n, stack, block_steps, lengths, n == 5, vector)
    assert service.episodes == service.env_steps if lengths == (1,) else service.env_steps > 30 * block_steps


def check_against_the_log(n, stack, block_steps, lengths, cut, vector=lambda make: make()):
    log, block_size = {}, 3 * block_steps
    settings = {
        "run.preset": "tabular" if cut else "classic",
        "agent.n_step": n,
        "agent.gamma": 0.9,
        "env.frame_stack": stack,
        "actor.envs": 3,
        "actor.block_steps": block_steps,
        "replay.recency": 0,  # so that every transition comes up
        "replay.capacity": 3 * block_size + 1,
        "replay.min_size": 1,
        "replay.alpha": 0,
        "replay.samples_per_insert": 0,
        "learner.batch_size": 3 * block_size + 1,  # one from each stratum is every transition once
        "learner.batches_per_request": 1,
    }
    roles = Roles(lambda: vector(lambda: toys.Counting(lengths, log)), settings)
    network = Network(roles.settings, roles.spec)
    network.output_layers[0].bias.data[0] = 1000
    roles.publish(network, updates=0)
    actors, service, seen = [roles.make("actor", index) for index in range(2)], roles.make("replay"), set()
    for turn in range(40):
        if turn % 25 == 0:
            roles.channel.receive([Request])
            feed = Feed(roles.plan, roles.channel, CPU)
        service._insert(roles.block_from(actors[turn % 3 % 2]))
        batches = None
        while batches is None:
            service.step(0)
            batches = feed.take(0)
        batches.priorities.fill_(1)
        states, next_states = stacks_of(feed, batches.places[0], roles).view(torch.int64).tolist()
        for state, next_state, (action, reward, discount, _) in zip(
            states, next_states, batches.columns[0].T.tolist(), strict=True
        ):
            want = expected(log, *state[-1], n, stack, cut)
            assert (state, action, pytest.approx(reward, abs=1e-5), pytest.approx(discount)) == want[:4]
            assert want[4] in (None, next_state)
            seen.add(tuple(state[-1]))
    assert len(seen) == service.env_steps  # one transition for each real step
    return service


@pytest.mark.parametrize("head", [{}, {"agent.distributional": False}, {"agent.distribution": "categorical"}], ids=str)
def test_the_actor_and_the_learner_give_the_same_priority(head):
    settings = head | {
        "agent.noisy": False,
        "agent.gamma": 0.99,
        "env.frame_stack": 2,
        "env.normalize": False,
        "replay.min_size": 1,
        "replay.alpha": 0.7,
        "learner.batches_per_request": 1,
    }
    log = {}
    roles = Roles(lambda: toys.Counting((1, 2, 3, 4, 9), log), settings)
    update = Update(roles.settings, roles.spec, CPU)
    update.online.head.fitted.fill_(1)  # before the first fit, an actor caps its priorities
    update.online.unpack(update.online.pack())  # as rounded for the actors
    update.copy_to_target()
    roles.publish(update.online, env_steps=15_000)  # half of the actions are random
    block, service = roles.block_from(roles.make("actor")), roles.make("replay")
    service._insert(block)
    feed = Feed(roles.plan, roles.channel, CPU)
    service.step(0)
    reply = roles.channel.receive([Reply])
    roles.channel.send(reply)
    batches, keys = feed.take(0), np.frombuffer(reply.keys, np.int64)
    update.stacks.copy_(stacks_of(feed, batches.places[0], roles))
    update.columns.copy_(batches.columns[0])
    update()
    priorities = update.priorities.numpy()
    np.testing.assert_allclose(np.frombuffer(block.priorities, np.float32)[keys], priorities, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(service.store.tree.masses[keys], priorities**0.7, rtol=1e-2, atol=1e-3)


def test_the_learners_priorities_reach_the_service(tmp_path):
    roles = Roles(toys.Chain, {"replay.min_size": 1, "replay.samples_per_insert": 0}, tmp_path)
    learner, service = roles.make("learner"), roles.make("replay")
    block = roles.block_from(roles.make("actor"))
    service._insert(replace(block, priorities=np.full(128, 1e4, np.float32).tobytes()))
    for _ in range(3):
        service.step(0)
        learner.step(0)
    assert 0 < service.store.tree.masses[:128].max() < 10


def test_an_episode_that_never_ends_still_sends_data():
    roles = Roles(toys.Endless, {"run.preset": "classic", "agent.gamma": 0.99, "agent.n_step": 3})
    roles.publish(Network(roles.settings, roles.spec))
    transitions = np.frombuffer(roles.block_from(roles.make("actor")).transitions, TRANSITION)
    np.testing.assert_allclose(transitions["reward"], 1 + 0.99 + 0.99**2)
    np.testing.assert_allclose(transitions["discount"], 0.99**3)


def test_the_learner_bootstraps_with_the_discount_of_the_moment():
    settings = {"run.preset": "classic", "agent.gamma": 0.99, "agent.gamma_steps": 256, "agent.n_step": 2}
    roles = Roles(toys.Endless, settings | {"replay.min_size": 1, "actor.block_steps": 8})
    roles.publish(Network(roles.settings, roles.spec))
    service = roles.make("replay")
    service._insert(roles.block_from(roles.make("actor")))  # 128 steps, so the horizon is √(33.3 × 100)
    feed = Feed(roles.plan, roles.channel, CPU)
    service.step(0)
    np.testing.assert_allclose(feed.take(0).columns[:, 2], (1 - 1 / 57.735) ** 2, rtol=1e-5)


def test_a_lost_life_ends_the_return_but_not_the_game_and_scores_stay_raw():
    roles = Roles("space_invaders", {"actor.envs": 1, "actor.block_steps": 1200, "agent.hidden": 8, "agent.n_step": 1})
    roles.publish(Network(roles.settings, roles.spec), updates=0)
    actor = roles.make("actor")
    transitions = np.frombuffer(roles.block_from(actor).transitions, TRANSITION)
    first_game = transitions[: np.flatnonzero(transitions["history"] == 0)[1]]
    assert (first_game["discount"] == 0).sum() == 3
    assert first_game["reward"].max() == 1
    assert actor.returns[0] >= 5 * first_game["reward"].sum() > 0


def test_ale_gives_the_true_last_frame_of_a_truncated_game():
    """The same game with a later cap shows what that frame must be."""
    short, long = (
        AtariVector(AtariGame("pong", {"max_num_frames_per_episode": cap}, Pulse()), 1) for cap in (400, 4000)
    )
    for envs in (short, long):
        envs.reset(np.random.default_rng(0))
    while True:
        step, twin = (envs.step(np.array([[2]])) for envs in (short, long))
        if step.truncated[0]:
            break
        assert (step.frames == twin.frames).all()
    assert not step.terminated[0]
    assert (step.final_frames != twin.frames).mean() < 0.01 < (step.frames != twin.frames).mean()


def test_actors_that_outrun_the_learner_do_not_keep_it_from_training(monkeypatch):
    monkeypatch.setattr(service_module, "PAGE_BYTES", 5000)
    roles = Roles(toys.Chain, {"replay.min_size": 1, "replay.samples_per_insert": 0})
    roles.publish(Network(roles.settings, roles.spec), updates=0)
    block, service = roles.block_from(roles.make("actor")), roles.make("replay")
    feed, numbers = Feed(roles.plan, roles.channel, CPU), iter(range(10**6))
    for _ in range(5):
        for _ in range(20):  # blocks on offer for each request
            roles.channel.send(replace(block, number=next(numbers)))
            service.step(0)
        assert feed.take(0) is not None
