"""What only a pretend card can show: exact equality with the CPU, counts of transfers, and a card of any size.

The cases follow the tables of agents, heads and presets, so whatever is added to those is rehearsed too.
"""

import gc
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from msgspec.structs import replace

import toys
from pretend_card import CPU, CUDA, NAME, Graph, pretend_card
from rainbowx.prepare.asked import validate
from rainbowx_agent.inputs import split_leaves
from rainbowx_core import sizing
from rainbowx_core.actions import Dimensions
from rainbowx_core.heads import HEADS
from rainbowx_core.presets import AGENTS, PRESETS, starting_point
from rainbowx_core.records import transition_type
from rainbowx_core.spec import Leaf, Spec
from rainbowx_dashboard.live.views import read_state
from rainbowx_learner.cache import make_cache
from rainbowx_learner.update import Update
from rainbowx_learner.value_scale import ValueScale
from rigs import Roles, Watch, quick_train

SCREEN = Spec((Leaf((), "image", "uint8", (84, 84)),), 6)
GRID = Leaf(("grid",), "image", "uint8", (9, 9, 3), channels_last=True)
KIND = Leaf(("kind",), "category", "uint8", (1,), starts=(0,), counts=(4,))
MIXED = Spec((GRID, Leaf(("pose",), "vector", "uint16", (5,)), KIND), 3, masked=True)


def settings_of(preset, asked):
    asked = {"env.id": "any", "learner.batch_size": 4, "agent.hidden": 16, "agent.impala_width": 1} | asked
    return validate(starting_point(preset, asked) | asked)


CASES = [pytest.param("grid", {"agent.name": name}, MIXED, id=name) for name in AGENTS]
CASES += [
    pytest.param("grid", {"agent.distribution": head, "agent.munchausen": True}, MIXED, id=f"{head}-munchausen")
    for head in HEADS
    if head != "scalar"
]
WIDE = replace(MIXED, dimensions=Dimensions("MultiDiscrete", "int64", (3,), (0, 0, 0), (1, 1, 2))).binned(None)
CASES += [
    pytest.param("grid", {"agent.name": name, "agent.memory": True}, WIDE, id=f"{name}-memory-branches")
    for name in ("rainbow", "btr")
]
CASES += [
    pytest.param(name, {}, SCREEN if "env.frame_stack" in preset else MIXED, id=f"{name}-preset")
    for name, preset in PRESETS.items()
]


@pytest.mark.parametrize(("preset", "asked", "spec"), CASES)
def test_an_update_needs_no_value_on_the_host(preset, asked, spec):
    """The meta device has no values, and here it is torch itself that refuses a host tensor."""
    update = Update(settings_of(preset, asked | {"learner.precision": "float32"}), spec, torch.device("meta"))
    with mock.patch("torch.is_autocast_enabled", lambda device: False), Graph() as graph:
        update.compute()
    assert any("_fused_adam" in str(op) for op, *_ in graph.calls)


@pytest.mark.parametrize(("preset", "asked", "spec"), CASES)
def test_a_replayed_update_equals_an_eager_one_bit_for_bit(preset, asked, spec, pretend):
    """In bfloat16, as a card runs it. Between updates, all that the learner changes is changed."""
    results = []
    for step in (Update.__call__, Update.compute):
        torch.manual_seed(0)
        update = Update(settings_of(preset, asked), spec, CUDA)
        scale = ValueScale(update.online, update.target)
        for turn in range(3):
            update.stacks.random_(1, 4)
            update.columns.uniform_()
            update.learning_rate.fill_(1e-3 / (turn + 1))
            transitions = np.zeros(1, transition_type(memory=True))
            transitions["reward"] = 10**turn
            scale.widen(transitions)
            for module, values in zip(
                update.online.inputs, split_leaves(spec, update.stacks[0, :, 0].cpu()), strict=True
            ):
                module.observe(values)
            step(update)
            if turn == 1:
                update.copy_to_target()
        results.append(update.state() | {"priorities": update.priorities})
    assert update.bf16 and [name for name in results[0] if not torch.equal(results[0][name], results[1][name])] == []


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (partial(toys.Signal, "nested"), "btr"),
        (toys.Masked, "rainbow"),
        (toys.time_limited, "apex"),
        (partial(toys.Signal, "colour_last"), "dqn"),
        (toys.time_limited, "r2d2"),
    ],
    ids=["nested", "masked", "truncated", "tiled", "memory"],
)
def test_a_whole_run_on_the_card_equals_one_on_the_cpu(env, agent):
    """Through the actor, the feed, the cache, the update, the broadcasts and the checkpoint."""
    settings = {"learner.precision": "float32", "actor.precision": "float32", "learner.batch_size": 8}
    settings |= {"replay.samples_per_insert": 1, "replay.capacity": 400, "agent.hidden": 16, "env.frame_stack": 2}
    quick_train(env, "cpu", 500, settings, agent=agent, device="cpu")
    with pretend_card():
        result = quick_train(env, "card", 500, settings | {"actor.device": "cuda"}, agent=agent)
    assert Path("card/checkpoint.safetensors").read_bytes() == Path("cpu/checkpoint.safetensors").read_bytes()
    watch, device = Watch("card"), f"cuda:0 ({NAME})"
    assert result.updates > 16 and watch.row["gpu_memory_bytes"] > 0
    assert result.device == read_state(watch.folder).device == device and f"Device: {device}." in watch.events


@pytest.mark.parametrize("env", ["CartPole-v1", "pong"])
def test_the_host_waits_for_the_card_once_for_each_reply(env, pretend, tmp_path):
    settings = {"learner.device": "cuda", "learner.batches_per_request": 8, "learner.batch_size": 2}
    settings |= {"replay.min_size": 1, "replay.samples_per_insert": 0, "replay.capacity": 500, "actor.envs": 1}
    settings |= {"learner.publish_every_updates": 1000, "learner.target_every_updates": 3, "agent.hidden": 8}
    roles = Roles(env, settings, tmp_path)
    roles.folder.claim()
    learner, service, actor = (roles.make(role) for role in ("learner", "replay", "actor"))
    for _ in range(3):
        block = roles.block_from(actor)
        service._insert(block)
        transfers, uploaded = pretend.transfers, pretend.uploaded
        service.step(0)
        assert learner.step(0)
    assert pretend.transfers - transfers == 1  # for the priorities
    if env == "pong":  # tiles and statistics go up, and no whole frames
        assert 0 < pretend.uploaded - uploaded < block.frame_count * 84 * 84 / 4


def fill(ring, frames, frame_bytes):
    """With frames in which no tile repeats, and checks the first and the last of them."""
    data = torch.randint(256, (frames, frame_bytes), dtype=torch.uint8)
    for start in range(0, frames, 500):
        ring.add(start, data[start : start + 500], oldest=0)
    out = torch.empty(2, frame_bytes, dtype=torch.uint8, device=CUDA)
    ring.gather(ring.locate(np.array([0, frames - 1])), out)
    assert torch.equal(out.cpu(), data[[0, -1]])


@pytest.mark.parametrize(
    ("shape", "atari", "overfill", "share"),
    [((84, 84), False, 1, 0.45), ((84, 84), False, 1, 0.69), ((84, 84), True, 0.19, 0.4), ((56, 56), False, 1.4, 0.45)],
    ids=["as planned", "nearly all of its share", "more tiles than planned", "more frames than planned"],
)
def test_a_cache_that_fits_the_card_stays_on_it(shape, atari, overfill, share):
    spec = Spec((Leaf((), "image", "uint8", shape),), 2)
    settings = settings_of("pixels", {"replay.capacity": 40_000 if atari else 6_000})
    with pretend_card(int(sizing.cache_bytes(settings, spec, atari) / share)) as card:
        ring = make_cache(settings, spec, atari, CUDA, warn=pytest.fail)
        assert card.used == sizing.cache_bytes(settings, spec, atari)
        fill(ring, int(overfill * sizing.ring_frames(settings)), spec.frame_bytes)
        assert ring.rows.is_cuda


def test_a_cache_that_cannot_fit_the_card_takes_none_of_it():
    settings, warnings = settings_of("pixels", {"replay.capacity": 3_000}), []
    with pretend_card(sizing.cache_bytes(settings, SCREEN, False)) as card:
        ring = make_cache(settings, SCREEN, False, CUDA, warnings.append)
        fill(ring, 1_000, SCREEN.frame_bytes)
        gc.collect()
        assert card.used == 0 and len(warnings) == 1 and "do not fit the GPU" in warnings[0]


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: x * torch.tensor(2.0, device=CUDA), "cannot be captured"),
        (lambda x: x.sum().item(), "cannot be captured"),
        (lambda x: x[x > 0], "cannot be captured"),
        (lambda x: x.to(CPU), "cannot be captured"),
        (lambda x: x.numpy(), "numpy"),
    ],
)
def test_the_pretend_card_refuses_what_a_real_one_would(mistake, complaint, pretend):
    x = torch.ones(3, device=CUDA)
    with pytest.raises(Exception, match=complaint), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=None):
        mistake(x)
