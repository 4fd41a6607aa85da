"""The losses of every agent, as pure functions. The actor's priorities and the learner's come from the same ones.

`reward` is the discounted sum over a window of k steps. `discount` is gamma^k, and 0 past a terminal state.
"""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from rainbowx_core.actions import Branches

# Munchausen's tau and alpha, as published. The bonus is at least -BONUS × the reward unit.
TEMPERATURE = 0.03
BONUS = 0.9
PEAK_SHARE = 0.9  # of a sequence's priority, as in R2D2


def project(values: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Share each value's probability between the two atoms around it, so that the mean is kept.

    Inputs are [batch, n] and the result is [batch, atoms]. The atoms rise, and need not be evenly spaced.
    """
    below = torch.bucketize(values, support[1:-1])
    flat = below.flatten()
    lower, gap = support.index_select(0, flat), support.diff().index_select(0, flat)
    upper_part = ((values.flatten() - lower) / gap).clamp_(0, 1).view_as(values) * probabilities
    result = values.new_zeros(len(values), len(support))
    result[:, :-1].scatter_add_(1, below, probabilities - upper_part)
    result[:, 1:].scatter_add_(1, below, upper_part)
    return result


def categorical_loss(
    taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, support: Tensor, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Cross-entropy to the projected target (Bellemare et al. 2017), and the KL divergence as the priority.

    `taken` and `bootstrap` are logits [batch, atoms]. With `weights` for the atoms it is the generalised divergence,
    whose minimum is at the same distribution so long as they do not depend on the target.
    """
    target = project(torch.addcmul(reward[:, None], discount[:, None], support), bootstrap.softmax(1), support)
    logs = taken.log_softmax(1)
    terms, negative_entropies = -target * logs, target * target.clamp(min=1e-20).log_()
    if weights is not None:
        terms, negative_entropies = weights * (terms + logs.exp() - target), weights * negative_entropies
    loss = terms.sum(1)
    return loss, (loss.detach() + negative_entropies.sum(1)).clamp_(min=0)


def scalar_loss(taken: Tensor, target: Tensor, unbiased: bool) -> tuple[Tensor, Tensor]:
    """Huber loss of the TD error (Mnih et al. 2015), and its size as the priority. Inputs are [batch, 1].

    Huber loss counts a large error for less than its share. So if `unbiased`, it is the squared error throughout.
    """
    error = (taken - target)[:, 0]
    loss = error.square() / 2 if unbiased else huber_loss(taken[:, 0], target[:, 0], reduction="none")
    return loss, error.detach().abs()


def quantile_loss(taken: Tensor, target: Tensor, levels: Tensor, unbiased: bool) -> tuple[Tensor, Tensor]:
    """Quantile Huber loss (Dabney et al. 2018), and the size of the mean's TD error as the priority.

    `taken` and `target` are [batch, quantiles]. `levels` are those of `taken`, from 0 to 1.
    Quantiles miss what is rarer than their outermost level. So if `unbiased`, this loss trains only their spread,
    and the squared error trains their mean, with the weight that it would have had while errors are small.
    """
    mean = taken.mean(1, keepdim=True)
    error = mean[:, 0] - target.mean(1)
    if unbiased:
        taken = taken + (mean.detach() - mean)
    ours, theirs = torch.broadcast_tensors(taken[:, :, None], target[:, None, :])
    asymmetry = torch.where(theirs < ours, 1 - levels[..., None], levels[..., None])
    loss = (asymmetry * huber_loss(ours, theirs, reduction="none")).sum((1, 2)) / target.shape[1]
    return loss + taken.shape[1] / 4 * error.square() if unbiased else loss, error.detach().abs()


def munchausen(
    q_values: Tensor, places: Tensor, next_q_values: Tensor, discount: Tensor, unit: Tensor, branches: Branches
) -> tuple[Tensor, Tensor]:
    """What to add to the reward, and the soft policy to bootstrap under (Vieillard et al. 2020).

    Q-values are [batch, actions], and -inf for an illegal action. `places` are [batch, branches], those of the action
    taken. `unit` is the size of a typical reward. Q is a mean over branches, so the policy is a product over them.
    """
    temperature = TEMPERATURE * unit

    def log_policy(values: Tensor) -> Tensor:
        scaled = values / (temperature * branches.count)
        return branches.each(lambda group: group.log_softmax(2).flatten(1), scaled, torch)

    taken, policy = log_policy(q_values).gather(1, places).sum(1), log_policy(next_q_values).exp()
    entropy = torch.special.entr(policy).sum(1)
    return BONUS * torch.maximum(temperature * taken, -unit) + discount * temperature * entropy, policy


def sequence_priorities(priorities: Tensor, trained: Tensor) -> Tensor:
    """Mostly the largest of the steps that are `trained` on, and partly their mean. Inputs are [steps, batch]."""
    counted = torch.where(trained, priorities, 0)
    return torch.lerp(counted.sum(0) / trained.sum(0).clamp(min=1), counted.amax(0), PEAK_SHARE)
