import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn.functional import adaptive_max_pool2d, conv2d, layer_norm, max_pool2d

import rainbowx
import toys
from rainbowx_agent.impala import SpectralConvolution, impala
from rainbowx_agent.network import Network
from rigs import Roles, quick_train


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


def test_convolutions_are_refused_where_they_cannot_be_used():
    with pytest.raises(rainbowx.RainbowxError, match="holds no image"):
        Roles(toys.Chain, {"agent.convolutions": "impala"})
    with pytest.raises(rainbowx.RainbowxError, match="at least 64×64"):
        Roles(lambda: toys.Signal("codes"), {"agent.convolutions": "small"})
