"""A recording, against the function that it was made of."""

from functools import partial

import numpy as np
import pytest
import torch

import toys
from rainbowx_agent import recording
from rainbowx_agent.acting import ActingPolicy
from rainbowx_agent.network import Network
from rainbowx_agent.recording import Recorded
from rainbowx_core.presets import AGENTS
from rainbowx_learner.update import Update
from rigs import Roles

CASES = [
    *((toys.Masked, {"agent.name": name}) for name, agent in AGENTS.items() if not agent["agent.memory"]),
    *((partial(toys.Signal, kind), {"env.frame_stack": 2}) for kind in ("nested", "codes", "scalar")),
    (partial(toys.Signal, "codes"), {"agent.convolutions": "impala", "agent.impala_width": 1}),
    ("CartPole-v1", {"env.statistics": "moments"}),
    ("MinAtar/Breakout-v1", {}),
]
SMALL = {"learner.batch_size": 6, "actor.envs": 6, "learner.precision": "float32"}


def played_stacks(roles):
    """Endless [envs, stack, frame_bytes] of random play."""
    actor = roles.make("actor")
    while True:
        step = actor.envs.step(roles.spec.random_actions(actor.policy.frames, actor.rng))
        actor.policy.observe(step.frames, step.ended)
        yield actor.policy.stacks


@pytest.mark.parametrize(("env", "settings"), CASES, ids=[str(number) for number in range(len(CASES))])
def test_replayed_updates_and_actions_equal_the_eager_ones(env, settings):
    roles = Roles(env, SMALL | settings)
    stacks = played_stacks(roles)
    replayed, eager = (Update(roles.settings, roles.spec, torch.device("cpu")) for _ in range(2))
    eager.load_state(replayed.state())
    policy, generator = ActingPolicy(roles.settings, roles.spec), torch.Generator()
    policy.begin(next(stacks)[:, -1])
    for turn in range(4):
        states = torch.from_numpy(np.stack([next(stacks), next(stacks)]))
        columns = torch.cat([torch.randint(2, (1, 6)), torch.rand(3, 6)])
        for update, step in ((replayed, replayed), (eager, eager.compute)):
            update.stacks.copy_(states)
            update.columns.copy_(columns)
            update.learning_rate.fill_(0.01 / (1 + turn))
            update.copy_to_target()
            torch.manual_seed(turn)
            step()
        torch.testing.assert_close(replayed.priorities, eager.priorities, atol=1e-6, rtol=1e-5)
        torch.testing.assert_close(replayed.state(), eager.state(), atol=1e-6, rtol=1e-5)

        twin = Network(roles.settings, roles.spec).requires_grad_(False)
        twin.unpack(eager.online.pack())
        policy.load(eager.online.pack())
        policy.stacks, rows = next(stacks), np.arange(turn, 6)
        inputs = twin.prepare_frames(torch.from_numpy(policy.stacks[rows]))
        quiet = policy.act(0, None, rows)
        policy.draw_noise(generator.manual_seed(turn))
        for choice, layers in ((quiet, None), (policy.act(0, None, rows), twin.draw(generator.manual_seed(turn)))):
            np.testing.assert_allclose(choice.outputs, twin(inputs, layers), atol=1e-4)
    assert replayed._on_cpu.replays and all(each.replays for each in policy._passes.values())


@pytest.mark.parametrize("agent", ["rainbow", "btr"])
def test_a_replayed_update_of_sequences_equals_the_eager_one(agent):
    roles = Roles(toys.Lamps, {"agent.name": agent, "agent.memory": True, "learner.batch_size": 24})
    replayed, eager = (Update(roles.settings, roles.spec, torch.device("cpu")) for _ in range(2))
    eager.load_state(replayed.state())
    for turn in range(3):
        for update, step in ((replayed, replayed), (eager, eager.compute)):
            torch.manual_seed(turn)
            update.stacks[..., 0].random_(2)
            update.states.normal_()
            update.columns.random_(2)
            step()
        torch.testing.assert_close(replayed.priorities, eager.priorities, atol=1e-6, rtol=1e-5)
        torch.testing.assert_close(replayed.state(), eager.state(), atol=1e-6, rtol=1e-5)
    assert replayed._on_cpu.replays


def test_a_function_whose_results_are_too_large_to_keep_is_called_each_time(monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES", 100)
    calls = []

    def doubled(values):
        calls.append(len(values))
        return 2 * values

    for values in (torch.ones(25), torch.ones(26)):
        function = Recorded(partial(doubled, values), suitable=True)
        function()
        values += 1
        assert function().tolist() == [4] * len(values)
    assert calls == [25, 26, 26]


@pytest.mark.parametrize("settings", [{"agent.loss": "levels:doubled"}, {"agent.torso": "test_torsos:Doubling"}])
def test_the_users_code_is_run_in_every_update(settings):
    roles = Roles(toys.Bandit, settings)
    update = Update(roles.settings, roles.spec, torch.device("cpu"))
    update()
    assert not update._on_cpu.replays
