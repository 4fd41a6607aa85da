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


@compiled("void(u2[:, ::1], f4[:, ::1], f4[:, ::1], f4[::1], f4[::1])", nogil=True)
def _perturb(out: np.ndarray, mean: np.ndarray, sigma: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> None:
    for row in range(len(out)):
        noise = by_row[row]
        for i in range(out.shape[1]):
            out[row, i] = _to_bf16(mean[row, i] + sigma[row, i] * (noise * by_column[i]))


@compiled("void(f4[:, ::1], f4[:, ::1], u2[:, ::1], f4[::1], f4[::1])", nogil=True)
def _spread(mean: np.ndarray, sigma: np.ndarray, both: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> None:
    for row in range(len(both)):
        noise = by_row[row]
        for i in range(both.shape[1]):
            gradient = np.uint32(both[row, i] << 16).view(np.float32)
            mean[row, i], sigma[row, i] = gradient, gradient * (noise * by_column[i])


class NoisyWeight(torch.autograd.Function):
    """mean + sigma × outer(noise_out, noise_in), in bfloat16."""

    @staticmethod
    def forward(context: Any, mean: Tensor, sigma: Tensor, noise_out: Tensor, noise_in: Tensor) -> Tensor:
        context.noise = noise_out, noise_in
        weight = torch.empty_like(mean, dtype=torch.bfloat16)
        run_by_rows(_perturb, [weight, mean, sigma, noise_out], noise_in)
        return weight

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        (noise_out, noise_in), mean, sigma = context.noise, torch.empty(gradient.shape), torch.empty(gradient.shape)
        run_by_rows(_spread, [mean, sigma, gradient.contiguous(), noise_out], noise_in)
        return mean, sigma, None, None


@compiled("void(u2[:, ::1], u1[:, :, ::1], f4[::1], f4[::1])", nogil=True)
def _centre(out: np.ndarray, planes: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> None:
    pixels = np.empty(planes.shape[2], np.uint32)
    values = pixels.view(np.uint8)
    for image in range(len(out)):
        a, b, c, d = planes[image, 0], planes[image, 1], planes[image, 2], planes[image, 3]
        for i in range(len(pixels)):
            pixels[i] = a[i] | b[i] << 8 | c[i] << 16 | d[i] << 24
        for i in range(len(values)):
            out[image, i] = _to_bf16((np.float32(values[i]) - shift[i]) * scale[i])


def centre_four_planes(planes: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """uint8 [batch, 4, height, width] to (pixels - shift) × scale, as bfloat16 [batch, height, width × 4]."""
    batch, _, height, width = planes.shape
    rows = torch.empty(batch, height, width * 4, dtype=torch.bfloat16)
    shift, scale = (tensor.expand(rows.shape[1:]).contiguous().flatten() for tensor in (shift, scale))
    run_by_rows(_centre, [rows.flatten(1), planes.flatten(2).contiguous()], shift, scale)
    return rows
