"""The losses of every agent, as pure functions. The actor's priorities and the learner's come from the same ones.

`reward` is the discounted sum over a window of k steps. `discount` is gamma^k, and 0 past a terminal state.
"""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss


def select(outputs: Tensor, actions: Tensor) -> Tensor:
    """[batch, actions, atoms] at [batch] actions, to [batch, atoms]."""
    return outputs.gather(1, actions.view(-1, 1, 1).expand(-1, 1, outputs.shape[2])).squeeze(1)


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
    taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, support: Tensor
) -> tuple[Tensor, Tensor]:
    """Cross-entropy to the projected target (Bellemare et al. 2017), and the KL divergence as the priority.

    `taken` and `bootstrap` are logits [batch, atoms].
    """
    target = project(torch.addcmul(reward[:, None], discount[:, None], support), bootstrap.softmax(1), support)
    loss = -(target * taken.log_softmax(1)).sum(1)
    negative_entropy = (target * target.clamp(min=1e-20).log_()).sum(1)
    return loss, (loss.detach() + negative_entropy).clamp_(min=0)


def scalar_loss(
    taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, unit: Tensor
) -> tuple[Tensor, Tensor]:
    """Huber loss of the TD error (Mnih et al. 2015), and its size as the priority.

    `taken` and `bootstrap` are [batch, 1] Q-values divided by `unit`.
    """
    target = torch.addcmul(reward / unit, discount, bootstrap[:, 0])
    return huber_loss(taken[:, 0], target, reduction="none"), (taken[:, 0].detach() - target).abs()


def loss_and_priority(
    taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, support: Tensor
) -> tuple[Tensor, Tensor]:
    """Both per transition, from the outputs for the action taken and for the bootstrap action."""
    return (scalar_loss if len(support) == 1 else categorical_loss)(taken, bootstrap, reward, discount, support)
