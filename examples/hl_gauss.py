"""HL-Gauss (Farebrother et al. 2024, "Stop Regressing"): a classifier's loss for a scalar target. From this folder:

rainbowx train CartPole-v1 --set agent.loss=hl_gauss:loss --set "agent.support=[-20, 220]"
"""

import torch

SPREAD = 0.75  # the Gaussian's deviation, in bins


def loss(batch):
    centres = batch.head.support
    width = centres[1] - centres[0]
    edges = torch.cat([centres - width / 2, centres[-1:] + width / 2])
    target = batch.q_target.clamp(centres[0], centres[-1])
    mass = torch.special.ndtr((edges - target[:, None]) / (SPREAD * width)).diff()
    histogram = mass / mass.sum(1, keepdim=True)
    cross_entropy = -(histogram * batch.taken.log_softmax(1)).sum(1)
    error = (batch.q_taken - target).abs()
    return cross_entropy, error, {"td_error": error}
