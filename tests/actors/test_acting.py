import numpy as np
import pytest
import torch

import toys
from rainbowx_agent import devices
from rainbowx_agent.acting import ActingPolicy, Choice
from rainbowx_agent.network import Network
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Roster
from rigs import TRANSITION, Roles

FIVE_ARMS = {"run.preset": "classic", "env.kwargs.payouts": [0] * 5, "actor.block_steps": 64}


def actions(roles, actor):
    """[envs, steps] of a whole block that was played after any weights published so far."""
    actor._pull()
    blocks = [roles.block_from(actor) for _ in range(2)]
    return np.frombuffer(blocks[1].transitions, TRANSITION)["action"].reshape(roles.settings.actor.envs, -1)


def forcing(roles, action):
    network = Network(roles.settings, roles.spec)
    network.output_layers[0].bias.data.view(roles.spec.actions, -1)[action, -1] = 1000
    return network


def test_noise_differs_across_steps_actors_restarts_and_weight_loads():
    roles = Roles(toys.Bandit, FIVE_ARMS | {"actor.noise_every_steps": 1})
    network = Network(roles.settings, roles.spec)
    roles.publish(network)
    first = roles.make("actor")
    streams = [actions(roles, actor)[0] for actor in (first, roles.make("actor", 1), roles.make("actor", restarts=1))]
    roles.publish(network)
    streams.append(actions(roles, first)[0])
    assert all(len(set(stream)) > 1 for stream in streams)
    assert len({stream.tobytes() for stream in streams}) == 4


@pytest.mark.parametrize(
    "settings", [{"actor.noise_every_steps": 10**6}, {"agent.noisy": False, "agent.epsilon": "none"}]
)
def test_every_actor_switches_to_new_weights_by_itself_late_joiners_too(settings):
    roles = Roles(toys.Bandit, FIVE_ARMS | settings)
    actors = []
    for action in (3, 1, 4):
        roles.publish(forcing(roles, action))
        actors.append(roles.make("actor", len(actors)))
        for actor in actors:
            blocks = [roles.block_from(actor) for _ in range(3)]
            assert (np.frombuffer(blocks[-1].transitions, TRANSITION)["action"] == action).all()


def test_no_two_environments_share_a_seed_or_their_random_actions():
    roles = Roles(toys.Bandit, FIVE_ARMS | {"actor.envs": 16})
    roles.publish(Network(roles.settings, roles.spec), updates=0)
    actors = [roles.make("actor", index, restarts) for index in range(3) for restarts in range(2)]
    seeds = {env.np_random_seed for role in [*actors, roles.make("actor", 9)] for env in role.envs.envs}
    assert len(seeds) == 7 * 16
    assert len({stream.tobytes() for actor in actors for stream in actions(roles, actor)}) == 6 * 16


def test_epsilon_decays_with_the_runs_steps():
    roles = Roles(toys.Bandit, FIVE_ARMS | {"agent.name": "dqn", "agent.epsilon_steps": 1000, "agent.epsilon_final": 0})
    actor = roles.make("actor")
    for steps, epsilon in ((0, 1), (500, 0.5), (2000, 0)):
        roles.publish(forcing(roles, 2), env_steps=steps)
        assert (actions(roles, actor) != 2).mean() == pytest.approx(0.8 * epsilon, abs=0.07)


def test_apex_explorers_fill_the_papers_ladder():
    roles = Roles(toys.Bandit, FIVE_ARMS | {"agent.name": "apex", "actor.count": 2, "actor.envs": 4})
    roles.publish(forcing(roles, 2))
    actors = [roles.make("actor", index) for index in range(2)]
    randomness = (actions(roles, actors[0]) != 2).mean(1)
    actors[1]._pull()
    np.testing.assert_allclose(sorted([*actors[0].epsilon, *actors[1].epsilon]), [0.4**k for k in range(8, 0, -1)])
    assert randomness[0] > 0.15 > 0.05 > randomness[-1]


def test_actors_that_join_and_leave_share_the_environments_and_the_ladder(monkeypatch):
    monkeypatch.setattr("rainbowx_actors.actor.ROSTER_SECONDS", 0)
    roles = Roles(toys.Bandit, FIVE_ARMS | {"agent.name": "apex"})
    roles.publish(forcing(roles, 2))
    actors = {index: roles.make("actor", index) for index in (0, 7_000_001, 4_000_000, 9_000_002)}
    for joined in ([4_000_000, 7_000_001, 9_000_002], [9_000_002], []):
        roles.channel.publish(Roster(1, joined))
        present = [actors[index] for index in (0, *joined)]
        for actor in present:
            actor._pull()
            actor.upkeep()
        ladder = [0.4 ** (1 + 7 * rung / 15) for rung in reversed(range(16))]
        np.testing.assert_allclose(sorted(np.concatenate([actor.epsilon for actor in present])), ladder)
        assert len(roles.block_from(present[-1]).priorities) // 4 == 64 * 16 // len(present)


def test_bursts_repeat_one_legal_action_and_end_with_the_episode():
    roles, rng = Roles(toys.Masked), np.random.default_rng(0)
    policy, frames = ActingPolicy(roles.settings, roles.spec), np.zeros((4000, 16), np.uint8)
    frames[:, 9:11] = 1  # actions 1 and 2 are legal, and the choice of 0 marks a step outside any burst
    policy.begin(frames)
    usual = Choice(*np.zeros((2, 4000, 1), int), None, None, None)
    first, second = (policy.add_bursts(usual, chance, rng).actions[:, 0] for chance in (0.5, 0))
    np.testing.assert_allclose(np.bincount(first) / 4000, [0.5, 0.25, 0.25], atol=0.03)
    assert ((second == first) | (second == 0)).all()
    assert (second > 0).mean() == pytest.approx(0.5 * (1 - 6 / np.pi**2), abs=0.03)  # a length of 1 has 1 / ζ(2)
    frames[:, 10] = 0
    policy.observe(frames, ended=np.arange(4000) < 2000)
    third = policy.add_bursts(usual, 0, rng).actions[:, 0]
    assert not third[:2000].any() and set(third[2000:]) == {0, 1}


def test_an_agent_with_bursts_plays_at_random_until_the_first_reward(tmp_path):
    for payouts, epsilon in (([0, 0], 1), ([0, 1], 0)):
        roles = Roles(toys.Bandit, {"env.kwargs.payouts": payouts, "replay.min_size": 1}, tmp_path)
        learner, service, actor = map(roles.make, ("learner", "replay", "actor"))
        service._insert(roles.block_from(actor))
        service.step(0)
        learner.step(0)
        learner._publish()
        actor._pull()
        assert actor.stamp.updates > 0 and actor.epsilon == epsilon


def test_an_illegal_action_is_never_taken_though_it_looks_best():
    roles = Roles(toys.Masked, {"agent.name": "dqn"})
    roles.publish(forcing(roles, 2), env_steps=15_000)
    assert set(actions(roles, roles.make("actor")).ravel()) == {0, 1, 2}  # the environment asserts legality


def test_bfloat16_gives_nearly_the_same_outputs_in_float32():
    roles = Roles("pong", {"agent.hidden": 32})
    network, frames = Network(roles.settings, roles.spec), torch.randint(256, (2, 4, 7056), dtype=torch.uint8)
    exact, fast = (
        network(network.prepare_frames(frames, b), network.draw(torch.Generator().manual_seed(0), b), b)
        for b in (False, True)
    )
    torch.testing.assert_close(fast, exact, atol=0.03, rtol=0)


def test_acting_on_a_gpu_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setattr(devices, "has_driver", lambda: False)
    with pytest.raises(RainbowxError, match="'cuda' is not available"):
        Roles(toys.Bandit, {"actor.device": "cuda"})
