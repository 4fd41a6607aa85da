"""The CUDA path, on the machine's card if it has one and otherwise on a pretend one."""

import pytest
import torch
from test_cache import check_against_a_dictionary, small_ring
from test_cuda_rehearsal import SCREEN, settings_of
from test_update import filled_update

import rainbowx
import toys
from rainbowx.bench import measure
from rainbowx_agent import torsos
from rainbowx_learner.cache import memory
from rainbowx_learner.cache.frame_ring import FrameRing
from rainbowx_learner.cache.tile_ring import TileRing
from rainbowx_learner.update import Update
from rigs import quick_train

pytestmark = pytest.mark.usefixtures("gpu")
slow_without_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = torch.device("cuda:0")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("switches", [{}, {"agent.distribution": "categorical"}, {"agent.munchausen": True}], ids=str)
def test_the_captured_update_equals_the_eager_one(precision, switches):
    captured = filled_update({"agent.noisy": False, "learner.precision": precision} | switches, CUDA)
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


@pytest.mark.parametrize(
    "shape", [(4, 84, 84), (3, 96, 96), (1, 64, 65), (6, 70, 66), (2, 99, 67), (3, 65, 85)], ids=str
)
def test_the_first_convolution_gives_a_plain_ones_sums_and_gradients(shape):
    """Small whole numbers, which bfloat16 holds exactly."""
    first = torsos._nature(shape[0], shape[1:])[0]
    plain = torch.nn.Conv2d(shape[0], 32, 8, 4, first.padding)
    plain.load_state_dict({name: torch.randint_like(values, -1, 2) for name, values in plain.state_dict().items()})
    first.load_state_dict(plain.state_dict())
    image = torch.randint(-1, 2, (2, *shape)).float().contiguous(memory_format=torch.channels_last)
    with torch.autocast("cuda", torch.bfloat16):
        sums = first.to(CUDA)(image.to(CUDA))
    expected = plain(image)
    assert torch.equal(sums.float().cpu(), expected)
    slopes = torch.randint_like(expected, -1, 2)
    sums.backward(slopes.to(CUDA, sums.dtype))
    expected.backward(slopes)
    assert torch.equal(first.weight.grad.cpu(), plain.weight.grad)


@pytest.mark.parametrize(
    "switches",
    [{}, {"agent.munchausen": True}, pytest.param({"agent.convolutions": "impala"}, marks=slow_without_a_card)],
    ids=str,
)
def test_passes_that_run_side_by_side_give_what_they_give_in_order(switches):
    """On images, whose kernels last long enough to overlap."""
    asked = {"agent.noisy": False, "learner.batch_size": 256 if torch.cuda.is_available() else 2} | switches
    captured, eager = (Update(settings_of("atari", asked), SCREEN, CUDA) for _ in range(2))
    captured.learning_rate.zero_()
    eager.learning_rate.zero_()
    with torch.no_grad():
        for parameter in [*captured.online.output_layers[0].parameters(), *captured.target.dense.parameters()]:
            parameter.normal_(0, 0.05)
    eager.load_state(captured.state())
    for _ in range(3):
        eager.stacks.copy_(captured.stacks.random_(256))
        eager.columns.copy_(captured.columns.uniform_())
        captured()
        eager.compute()
        torch.testing.assert_close((captured.taken, captured.bootstrap), (eager.taken, eager.bootstrap))
    torch.testing.assert_close(captured.first_moments, eager.first_moments, atol=1e-4, rtol=2e-2)


def losses_without_learning(update, between=lambda: None):
    update.learning_rate.zero_()
    update()
    first = update.loss.item()
    between()
    update()
    return first, update.loss.item()


@pytest.mark.parametrize("settings", [{}, {"agent.name": "iqn"}], ids=str)
def test_the_noise_and_the_levels_change_between_replays(settings):
    first, second = losses_without_learning(filled_update(settings, CUDA))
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
@pytest.mark.parametrize("kind", [FrameRing, TileRing])
def test_the_cache_is_exact_on_the_card_and_on_the_host(kind, share, monkeypatch):
    monkeypatch.setattr(memory, "GPU_SHARE", share)
    ring = small_ring(kind, 7056, CUDA, print)
    check_against_a_dictionary(ring, 7056, 900, CUDA)
    assert ring.rows.is_cuda == bool(share)


def test_a_cache_that_outgrows_the_card_moves_to_the_host(monkeypatch):
    ring = small_ring(TileRing, 7056, CUDA, print)
    monkeypatch.setattr(memory, "GPU_SHARE", 0)
    check_against_a_dictionary(ring, 7056, 900, CUDA)
    assert ring.pages.is_cpu


@slow_without_a_card
@pytest.mark.parametrize("norm", ["spectral", "layer"])
def test_btr_learns_with_its_actors_on_the_gpu(norm):
    settings = {"agent.convolutions": "impala", "agent.impala_norm": norm, "actor.device": "cuda"}
    result = quick_train(lambda: toys.Signal("colour_last"), "run", settings=settings, agent="btr", device="cuda")
    assert result.best_return == 1


@pytest.mark.parametrize("kind", ["nested", pytest.param("colour_last", marks=slow_without_a_card)])
def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(kind):
    result = quick_train(lambda: toys.Signal(kind), "run", device="cuda")
    for steps, device in ((2800, "cpu"), (3100, "cuda")):
        rainbowx.resume(result, env=lambda: toys.Signal(kind), steps=steps, device=device, serial=True, quiet=True)
        assert rainbowx.evaluate(result, env=lambda: toys.Signal(kind), weights="latest")["mean_return"] == 1


def test_the_learners_benchmark_names_the_card():
    figures = measure("learner", {"env.id": "CartPole-v1", "learner.device": "cuda", "replay.capacity": 500}, 0.1, None)
    assert figures["device"] == torch.cuda.get_device_properties(0).name and figures["samples_per_second"] > 0
