"""IMPALA's residual torso (Espeholt et al. 2018), with the norms and last pooling of Clark et al. 2025."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, normalize

LAST_SIDE = 6


class SpectralConvolution(nn.Conv2d):
    """Its weights are divided by their largest singular value (Miyato et al. 2018).

    Each pass that trains takes one step of power iteration, in place, so that a captured graph does too.
    """

    left: Tensor  # the estimate of the left singular vector

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)
        matrix = self.weight.detach().flatten(1)
        self.register_buffer("left", torch.linalg.eigh(matrix @ matrix.T).eigenvectors[:, -1].clone())

    def forward(self, image: Tensor) -> Tensor:
        # Products and sums, because autocast would round a matrix product.
        matrix = self.weight.flatten(1)
        if self.training and torch.is_grad_enabled():
            with torch.no_grad():
                self.left.copy_(normalize((matrix * (self.left[:, None] * matrix).sum(0)).sum(1), dim=0))
        largest = (self.left[:, None] * matrix).sum(0).square().sum().sqrt()
        return conv2d(image, self.weight / largest, self.bias, padding=1)


class Residual(nn.Module):
    def __init__(self, channels: int, norm: str) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.GroupNorm(1, channels)] if norm == "layer" else []
        for _ in range(2):
            plain = norm != "spectral"
            layers += [
                nn.ReLU(),
                nn.Conv2d(channels, channels, 3, padding=1) if plain else SpectralConvolution(channels),
            ]
        self.branch = nn.Sequential(*layers)

    def forward(self, image: Tensor) -> Tensor:
        return image + self.branch(image)


def impala(channels: int, sides: Sequence[int], width: int, norm: str) -> list[nn.Module]:
    """The image is halved in each of three stages and once at the end, until it is small."""
    halvings = sum(min(sides) > LAST_SIDE * 2**stage for stage in range(4))
    pools = [nn.MaxPool2d(3, 2, 1) if stage < halvings else nn.Identity() for stage in range(4)]
    layers: list[nn.Module] = []
    for wider, pool in zip((16 * width, 32 * width, 32 * width), pools, strict=False):
        layers += [nn.Conv2d(channels, wider, 3, padding=1), pool, Residual(wider, norm), Residual(wider, norm)]
        channels = wider
    return [*layers, nn.ReLU(), pools[3]]
