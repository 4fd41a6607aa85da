"""The CUDA path, on the machine's card if it has one and otherwise on a pretend one."""

import os
import sys
from functools import partial

import pytest
import torch
from test_cache import check_against_a_dictionary, small_ring
from test_update import filled_update

import rainbowx
import toys
from rainbowx.bench import measure
from rainbowx_learner.cache import memory
from rainbowx_learner.cache.frame_ring import FrameRing
from rainbowx_learner.cache.tile_ring import TileRing
from rainbowx_learner.update import Update
from rigs import RAINBOWX, ROOT, SMALL, Roles, quick_train, sets

pytestmark = pytest.mark.usefixtures("gpu")
HAS_CARD = torch.cuda.is_available()  # a pretend one says so too, later
slow_without_a_card = pytest.mark.skipif(not HAS_CARD, reason="no GPU")
CUDA = torch.device("cuda:0")
HL_GAUSS = {"agent.loss": "hl_gauss:loss", "agent.support": [-3, 3]}


def beside_an_eager_twin(captured):
    """Yields the twin after each of three updates that both make on the same batch."""
    eager = Update(captured.settings, captured.spec, CUDA)
    eager.load_state(captured.state())
    eager.stacks.copy_(captured.stacks)
    for _ in range(3):
        captured.layout.split(captured.columns).reward.normal_()
        eager.columns.copy_(captured.columns)
        captured()
        eager.compute()
        yield eager


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("switches", [{}, {"agent.distribution": "categorical"}, {"agent.munchausen": True}], ids=str)
def test_the_captured_update_equals_the_eager_one(precision, switches):
    captured = filled_update({"agent.noisy": False, "learner.precision": precision} | switches, CUDA)
    for eager in beside_an_eager_twin(captured):
        torch.testing.assert_close(captured.priorities, eager.priorities, atol=1e-3, rtol=1e-2)
    torch.testing.assert_close(captured.state(), eager.state(), atol=1e-4, rtol=1e-2)


def test_so_it_does_with_memory_and_branches():
    roles = Roles(toys.Lamps, {"agent.memory": True, "agent.noisy": False, "learner.batch_size": 32})
    captured = Update(roles.settings, roles.spec, CUDA)
    captured.stacks[..., 0].random_(2)
    captured.columns.random_(2)
    for eager in beside_an_eager_twin(captured):
        torch.testing.assert_close(captured.priorities, eager.priorities, atol=1e-3, rtol=1e-2)
    torch.testing.assert_close(captured.state(), eager.state(), atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize("settings", [{"agent.loss": "levels:doubled"}, HL_GAUSS], ids=str)
def test_the_users_loss_is_captured_with_its_metrics(settings, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    captured = filled_update({"agent.noisy": False} | settings, CUDA)
    for eager in beside_an_eager_twin(captured):
        ours, theirs = ({"priorities": update.priorities} | update.metrics for update in (captured, eager))
        assert len(ours) > 1
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-2)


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


@slow_without_a_card
def test_an_evaluator_on_the_learners_card_scores_as_the_cpu_does():
    make = partial(toys.Signal, "colour_last")
    settings = SMALL | {"eval.every_steps": 1000}
    result = rainbowx.train(make, until_return=1, steps=20_000, settings=settings, actors=1)
    assert result.best_return == rainbowx.evaluate(result, env=make)["mean_return"] == 1


@pytest.mark.parametrize("kind", ["nested", pytest.param("colour_last", marks=slow_without_a_card)])
def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(kind):
    result = quick_train(lambda: toys.Signal(kind), "run", device="cuda")
    for steps, device in ((2800, "cpu"), (3100, "cuda")):
        rainbowx.resume(result, env=lambda: toys.Signal(kind), steps=steps, device=device, serial=True, quiet=True)
        assert rainbowx.evaluate(result, env=lambda: toys.Signal(kind), weights="latest")["mean_return"] == 1


def test_the_learners_benchmark_names_the_card():
    figures = measure("learner", {"env.id": "CartPole-v1", "learner.device": "cuda", "replay.capacity": 500}, 0.1, None)
    assert figures["device"] == torch.cuda.get_device_properties(0).name and figures["samples_per_second"] > 0


def reading(batch):
    losses, priorities = batch.usual_loss()
    return losses / losses.max().item(), priorities


def test_a_loss_that_cannot_be_captured_is_named(spawn):
    """On a card, in a process of its own: a failed capture leaves CUDA's generator unusable."""
    settings = {"agent.loss": "test_cuda:reading"}
    if not HAS_CARD:
        with pytest.raises(rainbowx.RainbowxError, match="could not be captured"):
            filled_update(settings, CUDA)()
        return
    paths = os.pathsep.join([str(ROOT / "tests/learner"), *sys.path])
    command = spawn(*RAINBOWX, "train", "toys:Bandit", *sets(settings), variables={"PYTHONPATH": paths})
    assert command.wait() == 1 and "could not be captured" in command.output
