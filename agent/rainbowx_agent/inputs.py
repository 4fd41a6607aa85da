"""From stored observations to float inputs of about unit size. The statistics are buffers, so they travel with
the weights into every actor, checkpoint and export.

Each module takes one leaf as [batch, stack, *shape] in its own dtype.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rainbowx_core.settings import Settings
from rainbowx_core.spec import Leaf, Spec

CLIP = 10.0  # standard deviations
LARGEST_SIDE = 100


def split_leaves(spec: Spec, frames: Tensor) -> list[Tensor]:
    """Typed views [..., *leaf.shape] of uint8 frames [..., frame_bytes]."""
    return [
        frames[..., offset : offset + leaf.nbytes]
        .view(getattr(torch, leaf.dtype))
        .reshape(frames.shape[:-1] + leaf.shape)
        for leaf, offset in zip(spec.leaves, spec.offsets, strict=False)
    ]


class Input(nn.Module):
    shape: Sequence[int]  # of one output

    def observe(self, values: Tensor) -> None:
        """Take [count, *shape] new observations into the statistics."""


class OneHot(Input):
    shift: Tensor

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__()
        counts = torch.tensor(leaf.counts * stack)
        self.shape = (int(counts.sum()),)
        self.register_buffer("shift", counts.cumsum(0) - counts - torch.tensor(leaf.starts * stack), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        positions = values.flatten(1).long() + self.shift
        return torch.zeros(values.shape[0], *self.shape, device=values.device).scatter_(1, positions, 1.0)


class Standardised(Input):
    """Each element by its running mean and standard deviation."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf, stack: int, normalize: bool) -> None:
        super().__init__()
        self.size = math.prod(leaf.shape)
        self.shape = (stack * self.size,)
        self.adapts = normalize and leaf.dtype != "bool"
        # Wide dtypes are centred before they are rounded, so that 1e9 + 1 differs from 1e9.
        wide = leaf.dtype in ("float64", "int32", "uint32", "int64", "uint64")
        self.exact = torch.float64 if wide else torch.float32
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(self.size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(self.size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(self.size, dtype=self.exact))

    def observe(self, values: Tensor) -> None:
        if not self.adapts:
            return
        values = values.reshape(-1, self.size).double()
        mean = values.mean(0)
        variance = (values - mean).square_().mean(0)
        self.count += len(values)
        share, delta = len(values) / self.count, mean - self.mean
        self.mean += share * delta
        self.variance += share * (variance - self.variance + (1 - share) * delta.square())
        deviation = self.variance.sqrt()
        varies = deviation > (1e-14 * self.mean.abs()).clamp(min=1e-30)  # by more than rounding
        self.scale.copy_(torch.where(varies, 1 / deviation, 0))

    def forward(self, values: Tensor) -> Tensor:
        if not self.adapts:
            return values.flatten(1).float()
        centred = values.reshape(*values.shape[:2], self.size).to(self.exact) - self.mean.to(self.exact)
        return (centred * self.scale).clamp_(-CLIP, CLIP).flatten(1).float()


class Image(Input):
    """To [batch, channels, height, width]: the difference from the mean image, over each channel's range so far.

    Without the fixed background, the few pixels that move decide the features from the first update.
    """

    count: Tensor
    mean: Tensor
    low: Tensor
    high: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf, stack: int, normalize: bool, shrink: bool) -> None:
        """With `shrink`, a large image is averaged down first, so that all later work is on few pixels."""
        super().__init__()
        self.leaf = leaf
        self.stack = stack
        shrinks = shrink and leaf.is_large_image
        self.window = [math.ceil(side / LARGEST_SIDE) if shrinks else 1 for side in leaf.sides]
        height, width = (math.ceil(side / size) for side, size in zip(leaf.sides, self.window, strict=True))
        channels = math.prod(leaf.shape) // math.prod(leaf.sides)
        self.shape = (stack * channels, height, width)
        self.adapts = normalize and leaf.dtype != "bool"
        if self.adapts:
            self.register_buffer("count", torch.zeros((), dtype=torch.float64))
            self.register_buffer("mean", torch.zeros(channels, height, width))
            self.register_buffer("low", torch.full((channels,), torch.finfo(torch.float32).max))
            self.register_buffer("high", -self.low)
        # These are spelt out as whole rows of pixels: broadcasting over a few channels is several times slower.
        scale = 1 / math.prod(self.window) / (255 if leaf.dtype == "uint8" else 1)
        self.register_buffer("shift", torch.zeros(height, width * self.shape[0]), persistent=self.adapts)
        self.register_buffer("scale", torch.full((width * self.shape[0],), scale), persistent=self.adapts)

    def observe(self, values: Tensor) -> None:
        if not self.adapts:
            return
        if values.dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot reduce these
            values = values.float()
        # Over the batch first, which reads memory in order whatever the layout.
        torch.minimum(self.low, self._planes(values.amin(0, True)).amin((0, 2, 3)).float(), out=self.low)
        torch.maximum(self.high, self._planes(values.amax(0, True)).amax((0, 2, 3)).float(), out=self.high)
        self.count += 1
        some = self._window_sums(self._planes(values[::7]))  # neighbouring frames are much alike
        self.mean += (some.float().mean(0) - self.mean) / self.count
        shift = self.mean if values.is_floating_point() else self.mean.round()  # so that bfloat16 is exact too
        self.shift.copy_(shift.repeat(self.stack, 1, 1).permute(1, 2, 0).flatten(1))
        scale = torch.where(self.high > self.low, 1 / (self.high - self.low) / math.prod(self.window), 0)
        self.scale.copy_(scale.repeat(self.stack * self.shape[2]))

    def forward(self, values: Tensor) -> Tensor:
        planes = self._window_sums(self._planes(values))
        # bfloat16 holds every byte exactly, and halves the memory traffic.
        halved = planes.element_size() == 1 and torch.is_autocast_enabled(values.device.type)
        dtype = torch.bfloat16 if halved else torch.float32
        if halved and planes.is_cpu and planes.dtype == torch.uint8 and self.shape[0] == 4:
            from rainbowx_agent.kernels import centre_four_planes  # numba takes half a second to load

            rows = centre_four_planes(planes, self.shift, self.scale)
        else:
            pixels = planes.to(dtype, copy=True).contiguous(memory_format=torch.channels_last)
            rows = pixels.permute(0, 2, 3, 1).flatten(2).sub_(self.shift.to(dtype)).mul_(self.scale.to(dtype))
        return rows.view(-1, *self.shape[1:], self.shape[0]).permute(0, 3, 1, 2)

    def _planes(self, values: Tensor) -> Tensor:
        if self.leaf.channels_last:
            values = values.movedim(-1, -3)
        return values.reshape(values.shape[0], -1, *self.leaf.sides)

    def _window_sums(self, planes: Tensor) -> Tensor:
        """Rows first, then columns. This is several times faster than converting every pixel and pooling."""
        dtype = torch.int32 if planes.element_size() == 1 else torch.float32
        for axis, size in zip((2, 3), self.window, strict=True):
            if size > 1:
                planes = planes.transpose(2, axis)
                total = planes[:, :, ::size].to(dtype, copy=True)
                for start in range(1, size):
                    lines = planes[:, :, start::size]
                    total[:, :, : lines.shape[2]] += lines.to(dtype)
                planes = total.transpose(2, axis)
        return planes


def make_input(leaf: Leaf, settings: Settings) -> Input:
    stack, normalize, agent = settings.env.frame_stack, settings.env.normalize, settings.agent
    if leaf.kind == "category":
        return OneHot(leaf, stack)
    if leaf.kind == "image":
        return Image(leaf, stack, normalize, shrink=not (agent.linear or agent.torso))
    return Standardised(leaf, stack, normalize)
