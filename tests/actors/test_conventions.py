"""The ways that people write environments, and what goes wrong in them."""

import importlib.util
import json
import random
import shlex
import sys
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces, wrappers

import rainbowx
import toys
from rainbowx.prepare.asked import parse_assignments
from rainbowx_actors.envs.returns import read_step
from rainbowx_core.errors import RainbowxError
from rigs import SMALL, Roles, quick_train


class Forbidden(toys.Bandit):
    """The action that would pay most is illegal."""

    MASK = np.int8([0, 1, 1])

    def __init__(self):
        super().__init__((9, 0, 1))

    def step(self, action):
        assert self.MASK[action], "an illegal action was taken"
        return super().step(action)


class MaskMethod(Forbidden):
    def action_masks(self):
        return [bool(legal) for legal in self.MASK]


def mask_in_observation():
    space = spaces.Dict(observation=toys.ONE_NUMBER, action_mask=spaces.MultiBinary(3))
    return wrappers.TransformObservation(
        Forbidden(), lambda x: {"observation": x, "action_mask": Forbidden.MASK}, space
    )


def test_a_mask_in_the_observation_is_honoured_in_training_by_the_policy_and_in_the_export():
    result = quick_train(mask_in_observation, "run", 800)
    assert rainbowx.evaluate(result, episodes=4)["mean_return"] == 1
    observation = {"observation": np.zeros(1, np.float32), "action_mask": np.int8([0, 1, 0])}
    assert result.policy().act(observation) == 1
    rainbowx.export_onnx(result, "policy.onnx")
    inputs = {f"observation.{key}": value[None] for key, value in observation.items()}
    assert np.isfinite(onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0]).tolist() == [
        [False, True, False]
    ]


def test_a_mask_method_is_honoured_through_wrappers():
    def make():
        return wrappers.TimeLimit(MaskMethod(), 5)

    result = quick_train(make, "run", 800)
    assert rainbowx.evaluate(result, env=make, episodes=4)["mean_return"] == 1
    with pytest.raises(RainbowxError, match=r"act\(observation, env\.action_masks\(\)\)"):
        result.policy().act([0.0])


def with_a_mission():
    space = spaces.Dict(mission=spaces.Text(9), view=toys.ONE_NUMBER)
    return wrappers.TransformObservation(toys.Bandit(), lambda x: {"mission": "win", "view": x}, space)


def test_the_remedy_for_text_can_be_pasted_and_keeps_the_other_wrappers():
    with pytest.raises(RainbowxError, match=r"observation\.mission is Text") as refusal:
        quick_train(with_a_mission, "run", settings={"env.wrappers": ["toys:Doubled"]})
    option, assignment = shlex.split(str(refusal.value).rpartition("add: ")[2])
    assert (
        option == "--set" and quick_train(with_a_mission, "run", 800, parse_assignments([assignment])).best_return == 2
    )


class Centred(gymnasium.ObservationWrapper):
    average = 0.0

    def observation(self, observation):
        self.average += 0.01 * (float(observation[0]) - self.average)
        return observation - np.float32(self.average)


class Blurred(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rng, self.calls = np.random.default_rng(), 0

    def observation(self, observation):
        self.calls += 1
        return observation + self.rng.random(4, np.float32)


def cartpole(wrap):
    return lambda: wrappers.RecordEpisodeStatistics(wrap(gymnasium.make("CartPole-v1")))


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeObservation, wrappers.NormalizeReward, Centred])
def test_a_wrapper_with_running_statistics_is_refused_by_name(wrapper):
    with pytest.raises(RainbowxError, match=f"{wrapper.__name__} keeps running statistics"):
        Roles(cartpole(wrapper))


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(
    "wrapper", [frozen, Blurred, wrappers.TimeAwareObservation, partial(wrappers.FrameStackObservation, stack_size=2)]
)
def test_other_wrappers_with_a_state_are_taken(wrapper):
    assert Roles(cartpole(wrapper)).spec.actions == 2


def test_a_score_is_called_raw_only_if_no_wrapper_can_have_changed_it():
    for out, wrapper, label in (
        ("a", "toys:Doubled", "as passed on by Doubled"),
        ("b", "gymnasium.wrappers:FlattenObservation", "raw"),
    ):
        result = quick_train("toys:Bandit-v0", out, 300, {"env.wrappers": [wrapper]})
        in_training = json.loads(Path(out, "evaluations.jsonl").read_text())
        assert in_training["protocol"]["rewards"] == rainbowx.evaluate(result)["protocol"]["rewards"] == label


class GlobalLuck(toys.Bandit):
    """It seeds the global generators as it is made, and then pays from each of them."""

    def __init__(self):
        super().__init__()
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    def step(self, action):
        self.payouts = (random.random() + 10 * np.random.randint(9) + 100 * torch.randint(9, ()).item(),) * 2
        return super().step(action)


def digits(rewards):
    return [tuple(part) for part in np.transpose([(r % 1, r // 10 % 10, r // 100) for r in rewards])]


def test_an_environment_that_seeds_the_global_generators_still_differs_between_actors():
    roles, streams = Roles(GlobalLuck), []
    for index in range(2):
        envs = roles.make("actor", index).envs
        streams.append(digits(envs.step(np.zeros((envs.count, 1), int)).rewards[:8].round(3)))
    assert all(one != other for one, other in zip(*streams, strict=True))


def test_evaluation_seeds_the_global_generators_and_gives_them_back():
    result, before = quick_train(GlobalLuck, "run", 300), (random.getstate(), torch.get_rng_state().tolist())
    first, again, other = (rainbowx.evaluate(result, episodes=8, seed=seed)["returns"] for seed in (0, 0, 1))
    assert first == again and all(a != b for a, b in zip(digits(first), digits(other), strict=True))
    assert (random.getstate(), torch.get_rng_state().tolist()) == before


def checkpoint_of(out, seed=0):
    return (quick_train(GlobalLuck, out, 900, seed=seed).path / "checkpoint.safetensors").read_bytes()


def test_a_serial_run_is_the_same_beside_another_in_the_same_process():
    alone, neighbour = checkpoint_of("alone"), threading.Thread(target=checkpoint_of, args=("neighbour", 5))
    neighbour.start()
    beside = checkpoint_of("beside")
    neighbour.join()
    assert beside == alone


@pytest.mark.parametrize(
    "mode",
    [nullcontext, torch.no_grad, torch.inference_mode, partial(torch.autocast, "cpu"), partial(torch.device, "meta")],
)
def test_the_callers_torch_modes_change_nothing(mode):
    def q_values(out):
        result = quick_train(toys.Chain, out, 500)
        return result.policy().q_values(0).tolist(), rainbowx.evaluate(result, episodes=3)["returns"]

    plain = q_values("plain")
    torch.set_default_dtype(torch.float64)
    try:
        with mode():
            assert q_values("other") == plain
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (1, None, "None as reward"),
        (1, "1", "'1' as reward"),
        (1, np.ones(2), "as reward, which must be one number"),
        (1, 1j, "as reward"),
        (1, -np.inf, "reward of -inf"),
        (2, None, "None as terminated"),
        (2, 0.5, "0.5 as terminated"),
        (3, np.zeros(2, bool), "as truncated"),
        (3, {}, "{} as truncated"),
        (4, None, "None as info"),
    ],
)
def test_a_bad_field_of_a_step_is_named(field, value, message):
    result = [0, 1.0, False, False, {}]
    result[field] = value
    with pytest.raises(RainbowxError, match=message):
        read_step(result)


def test_fields_may_be_arrays_or_tensors_of_one_element():
    assert read_step((0, torch.tensor([2.5]), np.array([True]), 0, {})) == (0, 2.5, True, False, {})


@pytest.mark.parametrize("key", ["agent.torso", "env.wrappers"])
def test_code_that_workers_cannot_import_is_refused_before_they_start(key, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "mine", toys.torso if key == "agent.torso" else toys.Doubled, False)
    settings = {key: "__main__:mine" if key == "agent.torso" else ["__main__:mine"]}
    with pytest.raises(RainbowxError, match="cannot import '__main__:mine'"):
        rainbowx.train("toys:Bandit-v0", out="run", steps=300, settings=SMALL | settings, quiet=True)
    assert not Path("run").exists() and quick_train("toys:Bandit-v0", "run", 300, settings).updates


def test_a_function_from_a_file_outside_the_path_reaches_the_workers(monkeypatch):
    Path("far").mkdir()
    Path("far/away.py").write_text("import toys\ndef make():\n    return toys.Bandit((6, 6))")
    spec = importlib.util.spec_from_file_location("away", "far/away.py")
    monkeypatch.setitem(sys.modules, "away", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["away"])
    assert rainbowx.train(sys.modules["away"].make, steps=400, settings=SMALL, quiet=True).best_return == 6
