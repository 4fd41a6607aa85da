"""These need a GPU."""

import pytest
import torch

import rainbowx
import toys
from rainbowx_core.messages import Frames
from rainbowx_learner import frame_ring
from rainbowx_learner.update import Update
from rigs import quick_train
from test_losses import filled_update

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = torch.device("cuda:0")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_captured_update_equals_the_eager_one(precision):
    captured = filled_update({"agent.noisy": False, "learner.precision": precision}, CUDA)
    eager = Update(captured.settings, captured.spec, CUDA)
    eager.load_state(captured.state())
    eager.stacks.copy_(captured.stacks)
    for _ in range(3):
        captured.columns[1].normal_()
        eager.columns.copy_(captured.columns)
        captured()
        eager.compute()
        torch.testing.assert_close(captured.priorities, eager.priorities, atol=1e-3, rtol=1e-2)
    torch.testing.assert_close(captured.state(), eager.state(), atol=1e-4, rtol=1e-2)


def losses_without_learning(update, between=lambda: None):
    update.learning_rate.zero_()
    update()
    first = update.loss.item()
    between()
    update()
    return first, update.loss.item()


def test_the_noise_changes_between_replays():
    first, second = losses_without_learning(filled_update({}, CUDA))
    assert first != pytest.approx(second)


def test_a_new_target_and_a_new_learning_rate_take_effect():
    update = filled_update({"agent.noisy": False}, CUDA)
    first, second = losses_without_learning(update)
    assert first == pytest.approx(second)
    first, second = losses_without_learning(update, update.copy_to_target)
    assert first != pytest.approx(second)
    before = update.online.pack()
    update.learning_rate.fill_(0.01)
    update()
    assert update.online.pack() != before


@pytest.mark.parametrize("share", [0.7, 0])
def test_the_ring_gives_the_same_frames_from_the_card_and_from_the_host(share, monkeypatch):
    import zstandard

    monkeypatch.setattr(frame_ring, "GPU_SHARE", share)
    ring, frames = frame_ring.FrameRing(10, 16, CUDA), torch.randint(256, (7, 16), dtype=torch.uint8)
    assert ring.frames.is_cuda == bool(share)
    ring.add(Frames(8, 7, zstandard.compress(frames.numpy().tobytes())), oldest=8)
    out = torch.empty_like(frames, device=CUDA)
    ring.gather(torch.arange(8, 15, device=ring.frames.device) % 10, out)
    assert (out.cpu() == frames).all()


@pytest.mark.parametrize("kind", ["nested", "colour_last"])
def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(kind):
    result = quick_train(lambda: toys.Signal(kind), "run", device="cuda")
    for steps, device in ((2800, "cpu"), (3100, "cuda")):
        rainbowx.resume(result, env=lambda: toys.Signal(kind), steps=steps, device=device, serial=True, quiet=True)
        assert rainbowx.evaluate(result, env=lambda: toys.Signal(kind), weights="latest")["mean_return"] == 1
