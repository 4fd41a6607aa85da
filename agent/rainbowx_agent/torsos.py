"""From preprocessed inputs to one vector of features."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from rainbowx_agent.impala import impala
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.imports import import_object
from rainbowx_core.settings import AgentSettings
from rainbowx_core.spec import Leaf, Spec

Shape = Sequence[int]


class _FlattenPixels(nn.Module):
    """Flattens pixel by pixel, which is free for channels-last tensors."""

    def forward(self, image: Tensor) -> Tensor:
        return image.permute(0, 2, 3, 1).flatten(1)


def _rectified(*convolutions: nn.Module) -> list[nn.Module]:
    return [layer for convolution in convolutions for layer in (convolution, nn.ReLU(inplace=True))]


def _padding(sides: Shape, remainder: int) -> tuple[int, int]:
    """Strides of 4 and then 2 cover every pixel only where a side is `remainder` more than a multiple of 8."""
    height, width = (math.ceil((remainder - side) % 8 / 2) for side in sides)
    return height, width


def _nature(channels: int, sides: Shape) -> list[nn.Module]:
    """The convolutions of Mnih et al. 2015."""
    return _rectified(nn.Conv2d(channels, 32, 8, 4, _padding(sides, 4)), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3))


def _coarse(channels: int, sides: Shape, filters: int = 32) -> list[nn.Module]:
    """For a CPU. With the image halved, these take a tenth of the arithmetic of those above."""
    return _rectified(nn.Conv2d(channels, filters, 6, 4, _padding(sides, 2)), nn.Conv2d(filters, 32, 4, 2))


def _grid(channels: int, sides: Shape, filters: int) -> list[nn.Module]:
    """One 3×3 convolution as in MinAtar (Young and Tian 2019), after halving a grid of more than 256 cells."""
    layers: list[nn.Module] = []
    while math.prod(sides) > 256 and min(sides) > 4:
        layers += _rectified(nn.Conv2d(channels, 16, 3, 2, 1))
        channels, sides = 16, [math.ceil(side / 2) for side in sides]
    return layers + _rectified(nn.Conv2d(channels, filters, 3))


def _small(channels: int, sides: Shape) -> list[nn.Module]:
    """The convolutions of van Hasselt et al. 2019."""
    return _rectified(nn.Conv2d(channels, 32, 5, 5), nn.Conv2d(32, 64, 5, 5))


_FOR_LARGE_IMAGES: dict[str, Callable[[int, Shape], list[nn.Module]]] = {
    "nature": _nature,
    "small": _small,
    "coarse": _coarse,
    "slim": partial(_coarse, filters=16),
}


def _image_torso(agent: AgentSettings, leaf: Leaf, shape: Shape) -> nn.Module:
    if agent.convolutions == "impala":
        layers = impala(shape[0], shape[1:], agent.impala_width, agent.impala_norm)
    elif not leaf.is_large_image:
        layers = _grid(shape[0], shape[1:], 8 if agent.convolutions == "slim" else 16)
    else:
        layers = _FOR_LARGE_IMAGES[agent.convolutions](shape[0], shape[1:])
    torso = nn.Sequential(*layers, _FlattenPixels())
    for layer in torso.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.zeros_(layer.bias)  # random ones would drown a small sprite
    return torso


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class Flat(nn.Module):
    def forward(self, inputs: list[Tensor]) -> Tensor:
        return _join([values.flatten(1) for values in inputs])


class Standard(nn.Module):
    """Convolutions for each image, and one dense layer for everything else together."""

    def __init__(self, agent: AgentSettings, spec: Spec, shapes: list[Shape]) -> None:
        super().__init__()
        self.images = nn.ModuleList(
            _image_torso(agent, *pair) for pair in zip(spec.leaves, shapes, strict=True) if pair[0].kind == "image"
        )
        width = sum(shape[0] for shape in shapes if len(shape) == 1)
        self.dense = nn.Linear(width, agent.hidden) if width else None

    def forward(self, inputs: list[Tensor]) -> Tensor:
        images = [values for values in inputs if values.ndim == 4]
        parts = [torso(image) for torso, image in zip(self.images, images, strict=True)]
        if self.dense is not None:
            parts.append(self.dense(_join([values for values in inputs if values.ndim == 2])).relu_())
        return _join(parts)


class Custom(nn.Module):
    """The user's module. It is given one shape and one tensor, or dictionaries of them for a Dict or Tuple."""

    def __init__(self, name: str, spec: Spec, shapes: list[Shape]) -> None:
        super().__init__()
        self.names = [".".join(map(str, leaf.path)) for leaf in spec.leaves]
        with blame(f"The torso '{name}'"):
            self.module = import_object(name)(self._arrange(shapes))
            if not isinstance(self.module, nn.Module):
                raise RainbowxError(f"The torso '{name}' must return a torch.nn.Module.")
            features = self.eval()([torch.zeros(2, *shape) for shape in shapes])
            if features.ndim != 2 or len(features) != 2:
                raise RainbowxError(f"The torso '{name}' must give [batch, features], not {list(features.shape)}.")

    def _arrange(self, values: list) -> object:
        return values[0] if self.names == [""] else dict(zip(self.names, values, strict=True))

    def forward(self, inputs: list[Tensor]) -> Tensor:
        # Images are channels-last, which would break a `.view` in the user's code, and other passes share the inputs.
        return self.module(self._arrange([values.clone(memory_format=torch.contiguous_format) for values in inputs]))


def make_torso(agent: AgentSettings, spec: Spec, shapes: list[Shape]) -> nn.Module:
    if agent.linear:
        return Flat()
    return Custom(agent.torso, spec, shapes) if agent.torso else Standard(agent, spec, shapes)
