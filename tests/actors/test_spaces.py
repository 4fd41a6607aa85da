"""Every kind of observation, through training, evaluation, the saved policy and export."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rainbowx
import toys
from rainbowx_actors.envs.spaces import describe
from rainbowx_agent.inputs import split_leaves
from rainbowx_agent.inputs.vectors import Standardised
from rainbowx_agent.network import Network
from rainbowx_core.errors import RainbowxError
from rainbowx_core.frame_buffer import FrameBuffer
from rigs import Roles, exported, quick_train

TWO = spaces.Discrete(2)


@pytest.mark.parametrize("kind", toys.SIGNALS)
def test_it_is_learnt_evaluated_and_exported(kind):
    env = partial(toys.Signal, kind)
    result = quick_train(env, "run", 900, {"learner.learning_rate": 1e-3, "agent.hidden": 32})
    assert rainbowx.evaluate(result, env=env, episodes=20)["mean_return"] == 1
    policy, observations = result.policy(), [env().observe(side) for side in (0, 1, 1)]
    assert [policy.act(observation) for observation in observations] == [5, 6, 6]

    session, wanted = exported(result), [policy.q_values(observation) for observation in observations]
    inputs = {leaf.name: np.stack([leaf.find(each) for each in observations]) for leaf in policy.acting.spec.leaves}
    assert list(inputs) == (
        ["observation.a.0", "observation.a.1", "observation.b"] if kind == "nested" else ["observation"]
    )
    for size in (1, 3):
        values = session.run(["q_values"], {name: array[:size] for name, array in inputs.items()})[0]
        np.testing.assert_allclose(values, wanted[:size], atol=1e-4)


def test_stacks_and_masks_are_exported():
    result = quick_train(toys.Masked, "run", 400, {"env.frame_stack": 3})
    stack, mask = np.array([0, 0, 1]), np.int8([1, 1, 0])
    values = exported(result).run(None, {"observation": stack[None], "action_mask": mask[None]})[0][0]
    np.testing.assert_allclose(values, result.policy().q_values(stack, mask), atol=1e-4)
    assert values[2] == -np.inf


@pytest.mark.parametrize(
    ("shape", "kind", "sides"),
    [
        ((128,), "vector", None),
        ((5, 5), "vector", None),
        ((3, 4, 4), "vector", None),
        ((7, 7, 3), "image", (7, 7)),
        ((8, 8, 12), "image", (8, 8)),
        ((12, 8, 8), "image", (8, 8)),
        ((40, 40), "image", (40, 40)),
        ((3, 64, 48), "image", (64, 48)),
        ((210, 160, 3), "image", (210, 160)),
        ((4, 96, 96, 3), "image", (96, 96)),
    ],
)
def test_the_shape_decides_what_is_an_image(shape, kind, sides):
    (leaf,) = describe(spaces.Box(0, 1, shape), TWO).leaves
    assert (leaf.kind, leaf.sides if sides else None) == (kind, sides)


@pytest.mark.parametrize("shape", [(5, 300, 1), (33, 17, 2), (64, 65, 1), (71, 90, 3), (129, 257, 3)])
def test_every_corner_of_an_image_reaches_the_network(shape, monkeypatch):
    monkeypatch.setitem(toys.SIGNALS, "any", (spaces.Box(0, 1, shape), lambda side: np.zeros(shape, np.float32)))
    roles = Roles(partial(toys.Signal, "any"), {"replay.capacity": 2000})
    image = torch.rand(4, 1, *shape, requires_grad=True)
    network = Network(roles.settings, roles.spec)
    network(network.prepare([image])).square().sum().backward()
    assert image.grad.abs().sum((0, 1, 4)).all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float64"])
def test_stored_values_are_exact(dtype):
    high = 1 if dtype == "bool" else min(np.iinfo(dtype).max - 1, 2**62) if "int" in dtype else 1000
    space = spaces.Dict(a=spaces.MultiBinary(3), b=spaces.Box(0, high, (5,), dtype), seed=0)
    spec, observation = describe(space, TWO), space.sample()
    buffer = FrameBuffer(spec, 1)
    buffer.write(0, observation)
    assert [leaf[0].tolist() for leaf in split_leaves(spec, torch.from_numpy(buffer.frames))] == [
        observation[key].tolist() for key in "ab"
    ]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Box(0, 255, (2,), np.uint8), [0.5, 1], "cannot hold"),
        (spaces.Box(0, 255, (2,), np.uint8), [300, 1], "cannot hold"),
        (spaces.Box(0, 1, (2,)), 0.5, r"shape \(\)"),
        (spaces.Box(0, 1, (2,)), [1e300, 0], "infinity"),
        (spaces.Discrete(3, start=1), 0, "holds 0, outside"),
        (spaces.Dict(a=TWO), {"b": 1}, "observation.a is missing"),
    ],
)
def test_an_observation_that_cannot_be_stored_exactly_is_refused(space, observation, message):
    buffer = FrameBuffer(describe(space, TWO), 1)
    with pytest.raises(RainbowxError, match=message):
        buffer.write(0, observation)
        buffer.check()


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Dict(note=spaces.Text(5)), TWO, "observation.note is Text"),
        (spaces.Discrete(10**9), TWO, "Declare it as a Box"),
        (spaces.Dict(), TWO, "no values"),
        (TWO, spaces.Tuple([TWO, TWO]), "Supported are Discrete, MultiDiscrete"),
        (TWO, spaces.Box(0, np.inf, (2,)), "unbounded"),
        (TWO, spaces.Box(0, np.finfo("f4").max, (2,)), "unbounded"),
        (TWO, spaces.Box(0, 1, (0,)), "0 dimensions"),
        (TWO, spaces.MultiDiscrete([2**40, 2]), "limit"),
        (TWO, spaces.Discrete(10**6), "limit"),
    ],
)
def test_unsupported_spaces_are_refused_with_the_reason(observations, actions, message):
    with pytest.raises(RainbowxError, match=message):
        describe(observations, actions)


def test_running_statistics_equal_those_of_all_the_data():
    module = Standardised(describe(spaces.Box(0, 1, (3,), np.float64), TWO).leaves[0], 1, True)
    pieces = [torch.randn(size, 3, dtype=torch.float64) * size + 1e6 for size in (1, 50, 7)]
    for piece in pieces:
        module.observe(piece)
    torch.testing.assert_close((module.variance, module.mean), torch.var_mean(torch.cat(pieces), 0, correction=0))
