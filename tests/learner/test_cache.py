"""The learner's cache, and the compiled loops, against their plain forms."""

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from rainbowx_agent import kernels
from rainbowx_core.errors import RainbowxError
from rainbowx_learner.cache import memory, tile_ring
from rainbowx_learner.cache.frame_ring import FrameRing
from rainbowx_learner.cache.tile_ring import TileRing

CPU = torch.device("cpu")


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def small_ring(kind, row_bytes=7056, device=CPU, warn=pytest.fail):
    return kind(400, row_bytes, *([2] if kind is TileRing else []), device, warn)


def check_against_a_dictionary(ring, frame_bytes, kept, device=CPU):
    """Blocks of any length, that change by a few bytes or by all, while the latest `kept` frames stay."""
    rng, known, address = np.random.default_rng(0), {}, 5
    frame, row_bytes = np.zeros(frame_bytes, np.uint8), -(-frame_bytes // 56) * 56
    for turn in range(24):
        start = address
        for address in range(start, start + int(rng.integers(1, 300))):
            frame = frame.copy() if turn % 3 == 0 else rng.integers(256, size=frame_bytes, dtype=np.uint8)
            frame[rng.integers(frame_bytes, size=3)] += 1
            known[address] = frame
        address += 1
        oldest = max(5, address - kept)
        ring.add(start, torch.from_numpy(np.stack([known[at] for at in range(start, address)])), oldest)

        wanted = np.array([oldest, address - 1, *rng.integers(oldest, address, 50)])
        expected = pad(torch.from_numpy(np.stack([known[at] for at in wanted])), (0, row_bytes - frame_bytes))
        out = torch.zeros_like(expected, device=device)
        ring.gather(ring.locate(wanted), out)
        assert torch.equal(out.cpu(), expected)
        if isinstance(ring, TileRing) and device == CPU:  # a GPU's way
            tile_ring.decode(ring.rows[ring.locate(wanted)], ring.pages, out.zero_())
            assert torch.equal(out, expected)


@pytest.mark.parametrize(("kind", "frame_bytes"), [(FrameRing, 56), (TileRing, 7056), (TileRing, 64 * 64 * 3 + 8)])
def test_the_cache_is_exact_as_it_wraps_and_grows_and_after_it_is_cleared(kind, frame_bytes, threads):
    ring = small_ring(kind, -(-frame_bytes // 56) * 56)
    for kept in (900, 350):
        check_against_a_dictionary(ring, frame_bytes, kept)
        assert ring.nbytes < 2.2 * 900 * frame_bytes  # freed pages are used again
        ring.clear()


def test_frames_that_repeat_take_a_tenth():
    ring, frames = TileRing(10_000, 7056, 2, CPU, pytest.fail), torch.zeros(10_000, 7056, dtype=torch.uint8)
    frames[torch.arange(10_000), torch.randint(7056, (10_000,))] = 200
    ring.add(0, frames, 0)
    assert ring.nbytes < frames.numel() / 10


def test_frames_that_outgrow_the_memory_go_to_a_file_and_none_is_lost(monkeypatch, tmp_path):
    warnings = []
    ring = small_ring(TileRing, warn=warnings.append)
    monkeypatch.setattr(memory, "available_memory", lambda: 1_000_000)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    check_against_a_dictionary(ring, 7056, 1500)
    assert str(tmp_path) in warnings[0] and not list(tmp_path.iterdir())
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    with pytest.raises(RainbowxError, match=r"Lower replay\.capacity"):
        FrameRing(400, 7056, CPU, warnings.append)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_fused_noise_equals_the_plain_one_with_its_gradients(threads, dtype):
    mean, sigma = torch.randn(2, 7, 45, requires_grad=True).unbind()
    noise_out, noise_in, gradient = torch.randn(7), torch.randn(45), torch.randn(7, 45).to(dtype)
    fused = kernels.NoisyWeight.apply(mean, sigma, noise_out, noise_in, dtype)
    plain = (mean + sigma * torch.outer(noise_out, noise_in)).to(dtype)
    assert torch.equal(fused, plain)
    torch.testing.assert_close(*(torch.autograd.grad(weight, (mean, sigma), gradient) for weight in (fused, plain)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("window", [1, 2])
def test_the_fused_centring_equals_the_plain_one(threads, window, dtype):
    planes = torch.randint(256, (5, 4, 9 * window, 11 * window), dtype=torch.uint8)
    planes[0] = 255
    shift, scale = torch.rand(9, 44) * 255, torch.rand(44)
    sums = planes.view(5, 4, 9, window, 11, window).sum((3, 5))
    plain = (sums.permute(0, 2, 3, 1).flatten(2) - shift) * scale
    assert torch.equal(kernels.centre_four_planes(planes, window, shift, scale, dtype), plain.to(dtype))
