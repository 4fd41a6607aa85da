"""Passes over large tensors that take torch several trips through a CPU's memory, and these loops one.

Each has its plain form beside its caller. numba has no bfloat16, so that is handled as the upper half of a float32.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from rainbowx_core.jit import compiled


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


def run_by_rows(kernel: Callable[..., None], split: list[Tensor], *whole: Tensor) -> None:
    """Call `kernel(*split, *whole)` on torch's number of threads, each with its own rows of `split`."""
    threads = torch.get_num_threads()
    arrays = [(x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).detach().numpy() for x in (*split, *whole)]
    size = -(-len(split[0]) // threads)
    first, *rest = (
        [array[start : start + size] for array in arrays[: len(split)]] + arrays[len(split) :]
        for start in range(0, len(split[0]), size)
    )
    others = [_helpers(threads).submit(kernel, *arguments) for arguments in rest]
    kernel(*first)
    for other in others:
        other.result()


@numba.njit(inline="always")
def _to_bf16(value: float) -> Any:
    """To the nearest, and to even on a tie, as torch rounds."""
    bits = np.float32(value).view(np.uint32)
    return np.uint16(np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


@numba.njit(inline="always")
def _store(out: np.ndarray, place: int, value: float) -> None:
    if out.itemsize == 2:
        out[place] = _to_bf16(value)
    else:
        out[place] = value


@compiled([f"void({kind}[:, ::1], f4[:, ::1], f4[:, ::1], f4[::1], f4[::1])" for kind in ("u2", "f4")], nogil=True)
def _perturb(out: np.ndarray, mean: np.ndarray, sigma: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> None:
    for row in range(len(out)):
        line, noise = out[row], by_row[row]
        for i in range(len(line)):
            _store(line, i, mean[row, i] + sigma[row, i] * (noise * by_column[i]))


@compiled("void(f4[:, ::1], f4[:, ::1], u2[:, ::1], f4[::1], f4[::1])", nogil=True)
def _spread(mean: np.ndarray, sigma: np.ndarray, both: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> None:
    for row in range(len(both)):
        noise = by_row[row]
        for i in range(both.shape[1]):
            gradient = np.uint32(both[row, i] << 16).view(np.float32)
            mean[row, i], sigma[row, i] = gradient, gradient * (noise * by_column[i])


class NoisyWeight(torch.autograd.Function):
    """mean + sigma × outer(noise_out, noise_in), in bfloat16 or float32."""

    @staticmethod
    def forward(
        context: Any, mean: Tensor, sigma: Tensor, noise_out: Tensor, noise_in: Tensor, dtype: torch.dtype
    ) -> Tensor:
        context.noise = noise_out, noise_in
        weight = torch.empty_like(mean, dtype=dtype)
        run_by_rows(_perturb, [weight, mean, sigma, noise_out], noise_in)
        return weight

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        noise_out, noise_in = context.noise
        if gradient.dtype == torch.float32:
            return gradient, (gradient * noise_in).mul_(noise_out[:, None]), None, None, None
        mean, sigma = torch.empty(gradient.shape), torch.empty(gradient.shape)
        run_by_rows(_spread, [mean, sigma, gradient.contiguous(), noise_out], noise_in)
        return mean, sigma, None, None, None


@numba.njit(inline="always")
def _store_centred(out: np.ndarray, values: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> None:
    for i in range(len(values)):
        _store(out, i, (np.float32(values[i]) - shift[i]) * scale[i])


@compiled([f"void({kind}[:, ::1], u1[:, :, ::1], f4[::1], f4[::1])" for kind in ("u2", "f4")], nogil=True)
def _centre(out: np.ndarray, planes: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> None:
    pixels = np.empty(planes.shape[2], np.uint32)
    for image in range(len(out)):
        a, b, c, d = planes[image, 0], planes[image, 1], planes[image, 2], planes[image, 3]
        for i in range(len(pixels)):
            pixels[i] = a[i] | b[i] << 8 | c[i] << 16 | d[i] << 24
        _store_centred(out[image], pixels.view(np.uint8), shift, scale)


@compiled([f"void({kind}[:, :, ::1], u2[:, :, ::1], f4[::1], f4[::1])" for kind in ("u2", "f4")], nogil=True)
def _halve_and_centre(out: np.ndarray, pairs: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> None:
    """`pairs` are two pixels of a row each. `across` and `sums` hold the four planes' sums in 16 bits each."""
    height, width = out.shape[1], out.shape[2] // 4
    across, sums = np.empty(pairs.shape[2], np.uint64), np.empty((height, width), np.uint64)
    lines, low = across.reshape(height, 2, width), np.uint64(0x00FF00FF00FF00FF)
    for image in range(len(out)):
        a, b, c, d = pairs[image, 0], pairs[image, 1], pairs[image, 2], pairs[image, 3]
        for i in range(len(across)):
            packed = np.uint64(a[i] | b[i] << 16 | c[i] << 32 | d[i] << 48)
            across[i] = (packed & low) + (packed >> np.uint64(8) & low)
        for row in range(height):
            for i in range(width):
                sums[row, i] = lines[row, 0, i] + lines[row, 1, i]
        _store_centred(out[image].reshape(-1), sums.reshape(-1).view(np.uint16), shift, scale)


def centre_four_planes(planes: Tensor, window: int, shift: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """uint8 [batch, 4, height, width], summed over windows of 1×1 or 2×2, to (sums - shift) × scale.

    The result is [batch, height, width × 4] of the smaller image.
    """
    rows = torch.empty(len(planes), *shift.shape, dtype=dtype)
    pixels, shift, scale = planes.flatten(2).contiguous(), shift.flatten(), scale.repeat(len(shift))
    if window == 1:
        run_by_rows(_centre, [rows.flatten(1), pixels], shift, scale)
    else:
        run_by_rows(_halve_and_centre, [rows, pixels.view(torch.uint16)], shift, scale)
    return rows
