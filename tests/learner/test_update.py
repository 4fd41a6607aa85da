"""The update of every combination of switches, against a naive one written from the papers."""

import itertools

import numpy as np
import pytest
import torch

import toys
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import TRANSITION
from rainbowx_learner import checkpoint
from rainbowx_learner.update import Update
from rainbowx_learner.value_scale import ValueScale
from rigs import Roles
from twins import naive_projection

CPU = torch.device("cpu")
MIDPOINTS = [1 / 6, 3 / 6, 5 / 6]
HEADS = {
    "scalar": {"agent.distributional": False},
    "categorical": {"agent.distribution": "categorical", "agent.atoms": 7},
    "quantile": {"agent.distribution": "quantile", "agent.quantiles": 3},
    "implicit": {"agent.distribution": "implicit", "agent.quantiles": 3},
}


def filled_update(settings, device=CPU):
    """An update on the Masked environment's spaces, with a random batch and two different networks."""
    roles = Roles(toys.Masked, {"learner.batch_size": 12, "learner.precision": "float32"} | settings)
    update = Update(roles.settings, roles.spec, device)
    with torch.no_grad():
        for parameter in [*update.online.parameters(), *update.target.parameters()]:
            parameter.add_(0.3 * torch.randn_like(parameter))
    update.stacks[..., 0] = torch.randint(2, (2, 12, 1))
    update.stacks[..., 8:11] = torch.rand(2, 12, 1, 3).argsort(-1) > 0  # two of the three actions are legal
    update.columns.copy_(
        torch.stack([torch.randint(3, (12,)), torch.randn(12), torch.arange(12) % 3 * 0.45, torch.rand(12)])
    )
    return update


def naive_outputs(network, layers, frame, levels=None):
    """[actions, atoms] for one frame of the Masked environment."""
    agent, x = network.agent, torch.eye(2)[int(frame[0, 0])]
    if not agent.linear:
        x = (network.torso.dense.weight @ x + network.torso.dense.bias).relu()
        x = (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt()

    def head(x):
        for_advantages = for_value = x
        if not agent.linear:
            x = layers[0](x).relu()
            for_advantages, for_value = x[: agent.hidden], x[agent.hidden :]
        outputs = layers[not agent.linear](for_advantages).view(3, -1)
        return outputs - outputs.mean(0) + layers[-1](for_value) if agent.dueling else outputs

    if agent.head != "implicit":
        return head(x)
    cosines = [torch.cos(np.pi * torch.arange(64) * level) for level in levels or MIDPOINTS]
    return torch.cat([head(x * network.head.embedding(row).relu()) for row in cosines], 1)


def naive_q_values(network, outputs, frame):
    """By legal action."""
    return {
        action: float(row.softmax(0) @ network.head.support if network.agent.head == "categorical" else row.mean())
        for action, row in enumerate(outputs.detach())
        if frame[0, 8 + action]
    }


def naive_log_policy(q_values):
    scaled = {action: (q - max(q_values.values())) / 0.03 for action, q in q_values.items()}
    return {action: x - np.log(sum(map(np.exp, scaled.values()))) for action, x in scaled.items()}


def naive_loss(network, taken, values, policy, reward, discount, levels):
    """`policy` holds the probability of each bootstrap action."""
    if network.agent.head == "categorical":
        support, wanted = network.head.support.tolist(), 0
        for action, chance in policy.items():
            moved = [reward + discount * z for z in support]
            wanted += chance * torch.tensor(naive_projection(moved, values[action].softmax(0).tolist(), support))
        return -wanted @ taken.log_softmax(0)

    def huber(error):
        return error**2 / 2 if abs(error) < 1 else abs(error) - 0.5

    targets = (reward + discount * sum(chance * values[action] for action, chance in policy.items())).tolist()
    if network.agent.head == "scalar":
        return huber(targets[0] - taken[0])
    pairs = itertools.product(zip(taken, levels, strict=True), targets)
    return sum(abs(level - float(goal < ours)) * huber(goal - ours) for (ours, level), goal in pairs) / len(targets)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    "switches", list(itertools.product([False, True], repeat=5)), ids=lambda s: "".join("01"[x] for x in s)
)
def test_the_update_equals_a_naive_one(head, switches):
    names = ("agent.double", "agent.dueling", "agent.munchausen", "agent.noisy", "agent.linear")
    update = filled_update(dict(zip(names, switches, strict=True)) | HEADS[head] | {"learner.max_gradient_norm": 0.5})
    twin = Update(update.settings, update.spec, CPU)
    twin.load_state(update.state())
    online, target, agent, learner = twin.online, twin.target, update.settings.agent, update.settings.learner
    optimiser = torch.optim.Adam(online.parameters(), learner.learning_rate, eps=learner.adam_epsilon)

    for seed in range(2):
        torch.manual_seed(seed)
        update()
        torch.manual_seed(seed)
        online_layers, target_layers, losses = online.draw(), target.draw(), []
        levels = [torch.rand(12, 3).tolist() if head == "implicit" else [MIDPOINTS] * 12 for _ in range(2)]
        for state, after, (action, reward, discount, weight), target_levels, own_levels in zip(
            *update.stacks, update.columns.T.tolist(), *levels, strict=True
        ):
            values = naive_outputs(target, target_layers, after, target_levels).detach()
            choices = naive_outputs(online, online_layers, after) if agent.double else values
            q_values = naive_q_values(online, choices, after)
            policy = {max(q_values, key=q_values.get): 1}
            if agent.munchausen:
                now = naive_q_values(target, naive_outputs(target, target_layers, state), state)
                reward += 0.9 * max(-1, 0.03 * naive_log_policy(now).get(int(action), -np.inf))
                policy = {a: float(np.exp(log)) for a, log in naive_log_policy(q_values).items()}
                reward -= discount * 0.03 * sum(policy[a] * log for a, log in naive_log_policy(q_values).items())
            taken = naive_outputs(online, online_layers, state, own_levels)[int(action)]
            losses.append(weight * naive_loss(online, taken, values, policy, float(reward), discount, own_levels))
        loss = torch.stack(losses).mean()
        optimiser.zero_grad()
        loss.backward()
        assert all(parameter.grad.any() for parameter in online.parameters())  # both streams, and the noise
        torch.nn.utils.clip_grad_norm_(online.parameters(), 0.5)
        optimiser.step()
        assert update.loss.item() == pytest.approx(loss.item(), rel=1e-4)
        torch.testing.assert_close(update.online.state_dict(), online.state_dict(), atol=3e-5, rtol=0)


def test_the_fused_step_moves_channels_last_weights_as_plain_adam_does():
    roles = Roles(lambda: toys.Signal("codes"), {"agent.noisy": False, "learner.max_gradient_norm": 1e9})
    update = Update(roles.settings, roles.spec, CPU)
    update.stacks.random_(256)
    update.columns[1:].uniform_()
    weight, gradients = update.online.torso.images[0][0].weight, []
    before = weight.detach().clone()
    weight.register_hook(lambda gradient: gradients.append(gradient.clone()))
    update()
    learner = roles.settings.learner
    step = learner.learning_rate * gradients[0] / (gradients[0].abs() + learner.adam_epsilon)
    torch.testing.assert_close(weight.detach(), before - step, atol=1e-6, rtol=0)


def test_what_is_not_finite_is_never_learnt_published_or_saved():
    update = filled_update({})
    before = update.online.pack()
    update.columns[3, 0] = torch.nan
    update()
    assert update.online.pack() == before
    update.online.layers[0].bias.data[0] = torch.inf
    for keep in (update.online.pack, lambda: checkpoint.dump(update, 1, 1)):
        with pytest.raises(RainbowxError, match="not finite"):
            keep()


@pytest.mark.parametrize("head", HEADS)
def test_a_growing_scale_clips_no_target_and_keeps_the_q_values(head):
    categorical = head == "categorical"
    roles = Roles(toys.Masked, HEADS[head] | ({"agent.atoms": 51} if categorical else {}))
    update, rng = Update(roles.settings, roles.spec, CPU), np.random.default_rng(0)
    network, scale = update.online, ValueScale(update.online, update.target)

    def scale_of(network):
        return network.head.support if categorical else network.head.atom_weights

    for size in (0, 1e-3, 1e-3, 2e-3, 5, 4000):
        transitions = np.zeros(200, TRANSITION)
        transitions["reward"], transitions["discount"] = size * rng.normal(size=200), rng.choice([0, 0.9, 0.99], 200)
        fitted, span = bool(network.head.fitted.any()), float(scale_of(network).abs().max())
        before = network.q_values(network.from_frames(update.stacks[0]))
        scale.widen(transitions)
        if categorical:
            targets = transitions["reward"][:, None] + transitions["discount"][:, None] * network.head.support.numpy()
            assert network.head.support[0] <= targets.min() and targets.max() <= network.head.support[-1]
        if (fitted and size < 1) or (fitted and not categorical):
            torch.testing.assert_close(
                network.q_values(network.from_frames(update.stacks[0])), before, atol=0.05 * span, rtol=0
            )
        assert (scale_of(network) == scale_of(update.target)).all()
