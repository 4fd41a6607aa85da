"""The update of every combination of switches, against a naive one written from the papers."""

import itertools

import numpy as np
import pytest
import torch

import toys
from rainbowx_agent.heads import in_units
from rainbowx_core.errors import RainbowxError
from rainbowx_learner import checkpoint
from rainbowx_learner.update import Update
from rainbowx_learner.value_scale import ValueScale
from rigs import TRANSITION, Roles
from twins import naive_projection

CPU = torch.device("cpu")
CORE = 0.5  # lowered, so that random outputs lie on both parts of the curve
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
    outputs = torch.cat([head(x * network.head.embedding(row).relu()) for row in cosines], 1)
    return outputs if agent.value_scale == "linear" else head(x) + outputs - outputs.mean(1, keepdim=True)


def naive_returns(network, row):
    """What one action's outputs stand for, and by how much that grows with them."""
    mean, agent = float(row.detach().mean()), network.agent
    if agent.value_scale == "linear" or agent.linear or abs(mean) <= CORE:
        return row, 1
    beyond = (abs(mean) - CORE) / 3
    return np.sign(mean) * (CORE + 3 * np.sinh(beyond)) + np.cosh(beyond) * (row - mean), np.cosh(beyond)


def naive_q_values(network, outputs, frame):
    """By legal action."""

    def q_value(row):
        categorical = network.agent.head == "categorical"
        return row.softmax(0) @ network.head.support if categorical else naive_returns(network, row)[0].mean()

    return {action: float(q_value(row)) for action, row in enumerate(outputs.detach()) if frame[0, 8 + action]}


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
        chances = taken.softmax(0)
        mean = float(chances.detach() @ network.head.support)
        near = 4 * (abs(mean) + min(np.diff(support)) * len(support))
        weights = torch.tensor([max(1.0, abs(z - mean) / near) for z in support], dtype=torch.float32)
        return weights @ (chances - wanted - wanted * chances.log())

    def huber(error):
        return error**2 / 2 if abs(error) < 1 else abs(error) - 0.5

    taken, slope = naive_returns(network, taken)
    after = sum(chance * naive_returns(network, values[action])[0] for action, chance in policy.items())
    taken, targets = taken / slope, ((reward + discount * after) / slope).tolist()
    unbiased, mean_error = network.agent.unbiased_mean, taken.mean() - np.mean(targets)
    if network.agent.head == "scalar":
        return mean_error**2 / 2 if unbiased else huber(mean_error)
    if unbiased:  # the quantile loss must not move the mean
        taken = taken - taken.mean() + taken.mean().detach()
    pairs = itertools.product(zip(taken, levels, strict=True), targets)
    loss = sum(abs(level - float(goal < ours)) * huber(goal - ours) for (ours, level), goal in pairs) / len(targets)
    return loss + 3 / 4 * mean_error**2 if unbiased else loss


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    "switches", list(itertools.product([False, True], repeat=5)), ids=lambda s: "".join("01"[x] for x in s)
)
def test_the_update_equals_a_naive_one(head, switches, monkeypatch):
    monkeypatch.setattr(in_units, "CORE", CORE)
    published = {"agent.unbiased_mean": False, "agent.value_scale": "linear"}
    style = published if head != "categorical" and sum(switches) % 2 else {}  # each with every pair of switches
    names = ("agent.double", "agent.dueling", "agent.munchausen", "agent.noisy", "agent.linear")
    descent = {"max_gradient_norm": 0.5, "adam_beta1": 0.6, "adam_beta2": 0.9, "weight_decay": 0.5}
    descent = {f"learner.{name}": value for name, value in descent.items()}
    update = filled_update(dict(zip(names, switches, strict=True)) | HEADS[head] | style | descent)
    twin = Update(update.settings, update.spec, CPU)
    twin.load_state(update.state())
    online, target, agent, learner = twin.online, twin.target, update.settings.agent, update.settings.learner
    betas = learner.adam_beta1, learner.adam_beta2
    optimiser = torch.optim.AdamW(
        online.parameters(), learner.learning_rate, betas, learner.adam_epsilon, learner.weight_decay
    )

    for seed in range(2):  # the first is recorded, and the second is a replay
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


def transitions_of(rewards, discounts, steps=1):
    transitions = np.zeros(len(rewards), TRANSITION)
    transitions["reward"], transitions["discount"] = rewards, discounts
    transitions["offset"] = np.where(transitions["discount"] > 0, steps, 0)
    return transitions


@pytest.mark.parametrize("head", HEADS)
def test_a_growing_scale_clips_no_target_and_keeps_the_q_values(head):
    """A network learns Q = 0 and then Q = 1, and neither the first reward nor a far larger one may move them."""
    settings = {"agent.noisy": False, "learner.batch_size": 4, "learner.learning_rate": 3e-3}
    roles = Roles(toys.Bandit, settings | HEADS[head] | ({"agent.atoms": 51} if head == "categorical" else {}))
    update = Update(roles.settings, roles.spec, CPU)
    network, scale = update.online, ValueScale(update.online, update.target)
    update.columns[0, :2], update.columns[3] = 1, 1

    def q_values(network):
        return network.q_values(network(network.prepare_frames(update.stacks[0, :1])))[0].tolist()

    scale.widen(transitions_of([0], 0))
    for truth, next_reward in ((0, 1), (1, 1000)):
        update.columns[1] = truth
        for turn in range(250):
            update.learning_rate.fill_(3e-3 if turn < 200 else 3e-4)
            update()
        update.copy_to_target()
        scale.widen(transitions_of([truth, next_reward, -next_reward / 2], 0))
        assert q_values(network) == q_values(update.target) == pytest.approx([truth] * 2, abs=0.02)

    rng = np.random.default_rng(0)
    for size in (1e3, 1e7, 1e20) if head == "categorical" else ():
        transitions = transitions_of(size * rng.normal(size=200), rng.choice([0, 0.9, 0.99], 200))
        scale.widen(transitions)
        support = network.head.support.numpy()
        targets = transitions["reward"][:, None] + transitions["discount"][:, None] * support
        assert support[0] <= targets.min() and targets.max() <= support[-1] and (np.diff(support) > 0).all()
        assert np.abs(q_values(network)).max() < 0.01 * size + 2


@pytest.mark.parametrize("prize", [1, 1e4])
def test_an_output_far_up_the_curve_is_bootstrapped_from_as_the_highest_possible_return(prize):
    roles = Roles(toys.Bandit, HEADS["scalar"])
    network = Update(roles.settings, roles.spec, CPU).online
    ValueScale(network).widen(transitions_of([0.1, 0.1, prize], 0))
    zero = torch.zeros(1)
    target = network.head.targets(zero[None], torch.tensor([[500.0]]), zero, zero + 0.5) * network.head.unit
    assert target.item() == pytest.approx(0.5 * 1.25 * prize)  # with the range's headroom


@pytest.mark.parametrize(
    ("transitions", "reward"),
    [
        (transitions_of([0, 0, 0, 5], [0.99, 0.99, 0.99, 0]), 5),  # at an episode's end
        (transitions_of([5, 5], 0.99), 5),
        (transitions_of([15, -15], 0.97, steps=3), 5),
        (transitions_of([1, 1, -1e4, -1e4], 0), 1.5),  # the penalties count as twice the smaller reward
    ],
)
def test_munchausens_unit_is_the_size_of_one_ordinary_reward(transitions, reward):
    roles = Roles(toys.Bandit, {"agent.name": "munchausen"})
    network = Update(roles.settings, roles.spec, CPU).online
    ValueScale(network).widen(transitions)
    assert network.head.reward_unit.item() == pytest.approx(reward)
