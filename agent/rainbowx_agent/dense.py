"""A dense layer, with factorised Gaussian noise (Fortunato et al. 2018) or without."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

LayerFunction = Callable[[Tensor], Tensor]


class Dense(nn.Module):
    """Called directly, it uses its mean weights. Noise is never state: a draw gives a function."""

    def __init__(self, inputs: int, outputs: int, sigma0: float | None) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.sizes = (inputs, outputs)
        self.weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        if sigma0 is not None:
            self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma0 * bound))
            self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma0 * bound))

    def forward(self, features: Tensor) -> Tensor:
        return linear(features, self.weight, self.bias)

    def perturbed(self, noise_in: Tensor, noise_out: Tensor, dtype: torch.dtype, fused: bool) -> LayerFunction:
        """The noisy weights are built once, in `dtype`, however many passes use them. Only a CPU has `fused`."""
        if fused:
            from rainbowx_agent.kernels import NoisyWeight  # numba takes half a second to load

            weight = NoisyWeight.apply(self.weight, self.weight_sigma, noise_out, noise_in, dtype)
        else:
            weight = torch.addcmul(self.weight, self.weight_sigma, torch.outer(noise_out, noise_in))
        bias = torch.addcmul(self.bias, self.bias_sigma, noise_out)
        return partial(linear, weight=weight.to(dtype), bias=bias.to(dtype))
