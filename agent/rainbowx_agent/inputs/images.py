"""Inputs for convolutions."""

import math
from collections.abc import Callable

import torch
from msgspec.structs import replace
from torch import Tensor

from rainbowx_agent.devices import upload
from rainbowx_agent.inputs.vectors import Input, Robust
from rainbowx_core.spec import Leaf

IMAGE_GAIN = 0.5  # so that a pixel which is on or off changes by 1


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

    def __init__(self, leaf: Leaf, stack: int, normalize: bool, largest_side: int | None) -> None:
        """The image is first averaged down to `largest_side`, so that all later work is on few pixels."""
        super().__init__()
        self.leaf = leaf
        self.stack = stack
        self.window = [math.ceil(side / largest_side) if largest_side else 1 for side in leaf.sides]
        height, width = (math.ceil(side / size) for side, size in zip(leaf.sides, self.window, strict=True))
        channels = math.prod(leaf.shape) // math.prod(leaf.sides)
        self.shape = (stack * channels, height, width)
        self.adapts = normalize and leaf.dtype != "bool"
        whole_or_halved = leaf.sides in ((height, width), (2 * height, 2 * width))
        self._has_kernel = leaf.is_large_image and leaf.dtype == "uint8" and self.shape[0] == 4 and whole_or_halved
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
        low = self._planes(values.amin(0, True)).amin((0, 2, 3))
        high = self._planes(values.amax(0, True)).amax((0, 2, 3))
        some = self._window_sums(self._planes(values[::7]))  # neighbouring frames are much alike
        low, high, mean = (upload(part.float(), self.mean.device) for part in (low, high, some.float().mean(0)))
        torch.minimum(self.low, low, out=self.low)
        torch.maximum(self.high, high, out=self.high)
        self.count += 1
        self.mean += (mean - self.mean) / self.count
        shift = self.mean if values.is_floating_point() else self.mean.round()  # so that bfloat16 is exact too
        self.shift.copy_(shift.repeat(self.stack, 1, 1).permute(1, 2, 0).flatten(1))
        scale = torch.where(self.high > self.low, 1 / (self.high - self.low) / math.prod(self.window), 0)
        self.scale.copy_(scale.repeat(self.stack * self.shape[2]))

    def forward(self, values: Tensor) -> Tensor:
        planes = self._planes(values)
        dtype = torch.bfloat16 if torch.is_autocast_enabled(values.device.type) else torch.float32
        if self._has_kernel and planes.is_cpu and not torch.compiler.is_exporting():
            from rainbowx_agent.kernels import centre_four_planes  # numba takes half a second to load

            rows = centre_four_planes(planes, self.window[0], self.shift, self.scale, dtype)
        else:
            planes = self._window_sums(planes)
            # bfloat16 holds every byte exactly, and halves the memory traffic.
            dtype = dtype if planes.element_size() == 1 else torch.float32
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


class RobustImage(Image):
    """Each element is scaled on its own first. So a table in mixed units, or a depth map with holes, loses nothing."""

    def __init__(self, leaf: Leaf, stack: int, largest_side: int | None) -> None:
        super().__init__(leaf, stack, normalize=False, largest_side=largest_side)
        self.elements = Robust(leaf, stack)
        self.scale.fill_(IMAGE_GAIN / math.prod(self.window))

    def observe(self, values: Tensor) -> None:
        self.elements.observe(values)

    def learner_state(self) -> dict[str, Tensor]:
        return self.elements.learner_state()

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(self.elements(values).view(values.shape))


class Coded(Input):
    """A grid whose bytes name things. Their lowest bits get channels too, so that 5 and 6 differ as 0 and 1 do."""

    def __init__(self, leaf: Leaf, bits: int, make_input: Callable[[Leaf], Input]) -> None:
        super().__init__()
        self.axis = -1 if leaf.channels_last else -3
        shape = list(leaf.shape)
        shape[self.axis] *= 1 + bits
        self.image = make_input(replace(leaf, dtype="float32", shape=tuple(shape)))
        self.shape = self.image.shape
        self.bits = bits

    def observe(self, values: Tensor) -> None:
        self.image.observe(self._spelt_out(values))

    def learner_state(self) -> dict[str, Tensor]:
        return self.image.learner_state()

    def forward(self, values: Tensor) -> Tensor:
        return self.image(self._spelt_out(values))

    def _spelt_out(self, values: Tensor) -> Tensor:
        parts = [rest := values.float()]
        for _ in range(self.bits):
            half = (rest * 0.5).floor()
            parts.append(torch.sub(rest, half, alpha=2))
            rest = half
        return torch.cat(parts, self.axis)
