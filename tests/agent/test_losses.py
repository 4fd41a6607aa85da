"""The losses and the noisy layer, against naive twins and figures derived by hand."""

import numpy as np
import pytest
import torch

from rainbowx_agent.dense import Dense
from rainbowx_agent.losses import categorical_loss, munchausen, project, quantile_loss, scalar_loss
from rainbowx_core.actions import Branches
from twins import naive_projection


@pytest.mark.parametrize("atoms", [2, 3, 51])
def test_projection_keeps_mass_and_mean_even_on_exact_atoms(atoms):
    support = torch.rand(atoms).add(0.1).cumsum(0) - 1
    values = torch.rand(30, atoms) * (support[-1] - support[0]) + support[0]
    values[0], values[1], values[2] = support, support[0], support[-1]
    probabilities = torch.rand(30, atoms).softmax(1)
    result = project(values, probabilities, support)
    naive = [
        naive_projection(*row, support.tolist()) for row in zip(values.tolist(), probabilities.tolist(), strict=True)
    ]
    np.testing.assert_allclose(result, naive, atol=1e-5)
    np.testing.assert_allclose(result.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(result @ support, (values * probabilities).sum(1), atol=1e-4)


def test_losses_by_hand():
    t = torch.tensor
    # Atoms 0, 1, 2. A sure next return of 2 becomes 0.25 + 0.5 × 2 = 1.25, so the target is (0, 3/4, 1/4).
    loss, priority = categorical_loss(
        t([[0.25, 0.5, 0.25]]).log(), t([[-99.0, -99, 0]]), t([0.25]), t([0.5]), t([0.0, 1, 2])
    )
    assert loss.item() == pytest.approx(0.75 * np.log(2) + 0.25 * np.log(4))
    assert priority.item() == pytest.approx(0.75 * np.log(0.75 / 0.5), abs=1e-6)
    # Errors of 0.5 and 3.
    loss, priority = scalar_loss(t([[1.0], [1]]), t([[1.5], [4]]), unbiased=False)
    assert (loss.tolist(), priority.tolist()) == ([0.5**2 / 2, 3 - 0.5], [0.5, 3])
    assert scalar_loss(t([[1.0], [1]]), t([[1.5], [4]]), unbiased=True)[0].tolist() == [0.5**2 / 2, 3**2 / 2]
    # The targets are (1, 3). The quantile at level 1/4 is 0: below both, by 1 and 3.
    # That at 3/4 is 2: above one by 1, which weighs 1/4, and below the other by 1, which weighs 3/4.
    taken, others = t([[0.0, 2]], requires_grad=True), (t([[1.0, 3]]), t([[0.25, 0.75]]))
    loss, priority = quantile_loss(taken, *others, unbiased=False)
    assert (loss.item(), priority.item()) == (0.25 * (0.5 + 2.5) / 2 + (0.25 * 0.5 + 0.75 * 0.5) / 2, 1)
    # Its gradient is (-1/4, -1/4), all of which moves the mean. The squared error's is 2/4 × 2 × -1, shared by two.
    quantile_loss(taken, *others, unbiased=True)[0].backward()
    assert taken.grad.tolist() == [[-0.5, -0.5]]
    # With a unit of 2, tau is 0.06. An action 5 behind the best has its log-policy clipped at -2.
    # The two legal next actions tie, so the entropy is ln 2.
    bonus, policy = munchausen(t([[5.0, 0, 0]]), t([[1]]), t([[1.0, -torch.inf, 1]]), t([0.5]), t(2.0), Branches([3]))
    assert (bonus.item(), policy.tolist()) == (pytest.approx(0.9 * -2 + 0.5 * 0.06 * np.log(2)), [[0.5, 0, 0.5]])


def test_a_noisy_layer_follows_the_paper():
    layer, features, noise_in, noise_out = Dense(4, 3, sigma0=0.5), torch.randn(4), torch.randn(4), torch.randn(3)
    assert (layer.weight_sigma == 0.25).all()  # sigma0 / sqrt(inputs)
    naive = [
        sum((layer.weight[o, i] + 0.25 * noise_out[o] * noise_in[i]) * features[i] for i in range(4))
        + layer.bias[o]
        + 0.25 * noise_out[o]
        for o in range(3)
    ]
    torch.testing.assert_close(layer.perturbed(noise_in, noise_out, torch.float32, False)(features), torch.stack(naive))


def test_weights_on_the_atoms_leave_the_minimum_at_the_mean_of_the_targets():
    """A quarter of the rewards are -1, half 0 and a quarter 1."""
    support, weights = torch.tensor([-1.0, 0, 1]), torch.tensor([1000.0, 1, 30])

    def gradient(chances):
        logits = torch.tensor(chances).log().requires_grad_()
        rewards = torch.tensor([-1.0, 0, 0, 1])
        loss, _ = categorical_loss(logits.expand(4, 3), torch.zeros(4, 3), rewards, torch.zeros(4), support, weights)
        return torch.autograd.grad(loss.mean(), logits)[0]

    assert gradient([0.25, 0.5, 0.25]).abs().max() < 1e-3 and gradient([0.26, 0.49, 0.25])[0] > 5
