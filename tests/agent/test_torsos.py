from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from torch.nn.functional import adaptive_max_pool2d, conv2d, layer_norm, max_pool2d

import rainbowx
import toys
from rainbowx_agent.impala import SpectralConvolution, impala
from rainbowx_agent.network import Network
from rigs import Roles, quick_train


class Blank(toys.Bandit):
    def __init__(self, shape):
        super().__init__()
        self.observation_space = Box(0, 255, shape, np.uint8)

    def reset(self, **options):
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, 0.0, True, False, {}


class Doubling(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()

    def forward(self, values):
        return torch.cat([values.mul_(2), torch.ones_like(values), torch.zeros_like(values)], 1)


@pytest.mark.parametrize("norm", ["spectral", "layer", "none"])
def test_impala_equals_a_naive_one(norm):
    torso, x = torch.nn.Sequential(*impala(2, (84, 84), 1, norm)).eval(), torch.randn(2, 2, 84, 84)
    convolutions = (module for module in torso.modules() if isinstance(module, torch.nn.Conv2d))

    def convolve(x, spectral=False):
        layer = next(convolutions)
        largest = torch.linalg.svdvals(layer.weight.flatten(1))[0] if spectral else 1
        return conv2d(x, layer.weight / largest, layer.bias, padding=1)

    result = torso(x)
    for _ in range(3):
        x = max_pool2d(convolve(x), 3, 2, 1)
        for _ in range(2):
            y = layer_norm(x, x.shape[1:]) if norm == "layer" else x
            x = x + convolve(convolve(y.relu(), norm == "spectral").relu(), norm == "spectral")
    torch.testing.assert_close(result, adaptive_max_pool2d(x.relu(), 6), atol=1e-4, rtol=1e-4)


def test_the_spectral_norm_follows_its_weights_only_while_training():
    layer, x = SpectralConvolution(4), torch.randn(1, 4, 5, 5)
    layer.weight.data.normal_()
    before = layer.left.clone()
    with torch.no_grad():
        layer(x)
    assert torch.equal(layer.left, before)
    for _ in range(300):
        fast = layer(x)
    exact = conv2d(x, layer.weight / torch.linalg.svdvals(layer.weight.flatten(1))[0], layer.bias, padding=1)
    gradients = (torch.autograd.grad(y.square().sum(), layer.weight) for y in (fast, exact))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


def test_btr_learns_from_images_and_is_exported():
    settings = {"agent.convolutions": "impala", "agent.impala_width": 1}
    settings |= {"agent.quantiles": 4, "agent.hidden": 32, "agent.layer_norm": True, "agent.sigma0": 0.1}
    result = quick_train(lambda: toys.Signal("codes"), "run", 1200, settings, agent="btr")
    assert result.best_return == 1
    rainbowx.export_onnx(result, "policy.onnx")
    observations = np.stack([toys.Signal("codes").reset(seed=seed)[0] for seed in range(3)])
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observations})
    np.testing.assert_allclose(exported, list(map(result.policy().q_values, observations)), atol=1e-4)


@pytest.mark.parametrize(
    ("asked", "agent", "n_step", "features"),
    [
        ({"run.preset": "atari-100k"}, "rainbow", 20, 64 * 3 * 3),
        ({"run.preset": "atari-100k", "agent.name": "dqn"}, "dqn", 1, 64 * 3 * 3),
        ({"run.preset": "btr"}, "btr", 3, 64 * 6 * 6),
        ({"run.preset": "btr", "agent.name": "rainbow", "agent.impala_width": 1}, "rainbow", 3, 32 * 6 * 6),
    ],
)
def test_the_presets_build_their_papers_networks(asked, agent, n_step, features):
    roles = Roles("pong", asked)
    assert (roles.settings.agent.name, roles.settings.agent.n_step) == (agent, n_step)
    assert Network(roles.settings, roles.spec).layers[0].sizes[0] == features


@pytest.mark.parametrize("convolutions", ["nature", "coarse"])
@pytest.mark.parametrize("shape", [(84, 84), (64, 96, 3), (4, 77, 210), (70, 70, 4)])
def test_the_convolutions_see_every_row_and_column(convolutions, shape):
    roles = Roles(partial(Blank, shape), {"agent.convolutions": convolutions})
    network = Network(roles.settings, roles.spec)
    for parameter in network.torso.parameters():
        parameter.data.abs_()
    image = torch.ones(1, *network.input_modules[0].shape, requires_grad=True)
    network.torso([image]).sum().backward()
    assert (image.grad > 0).all()


def test_a_torso_that_changes_its_input_spoils_no_other_pass():
    roles = Roles(toys.Bandit, {"agent.torso": f"{__name__}:Doubling"})
    network, inputs = Network(roles.settings, roles.spec), [torch.ones(3, 1)]
    assert torch.equal(network(inputs), network(inputs)) and inputs[0].tolist() == [[1]] * 3


def test_convolutions_are_refused_where_they_cannot_be_used():
    with pytest.raises(rainbowx.RainbowxError, match="holds no image"):
        Roles(toys.Chain, {"agent.convolutions": "impala"})
    with pytest.raises(rainbowx.RainbowxError, match="at least 64×64"):
        Roles(lambda: toys.Signal("codes"), {"agent.convolutions": "small"})
