"""A torso of your own: `rainbowx train CartPole-v1 --set agent.torso=residual_torso:Residual`, from this folder."""

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, shape: tuple[int, ...], width: int = 128) -> None:
        """`shape` is that of one preprocessed observation."""
        super().__init__()
        self.embed = nn.Linear(shape[0], width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        features = self.embed(observations)
        return features + self.block(features)
