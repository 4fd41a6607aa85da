"""Weights by step and in single files, and acting on batches."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest

import rainbowx
import toys
from rainbowx import RainbowxError
from rigs import TESTS, command, quick_train


def test_weights_are_kept_by_step_across_a_resume():
    quick_train("toys:Chain", "run", 1100, {"checkpoint.keep_every_steps": 500})
    early = Path("run/weights/1000.safetensors").read_bytes()
    rainbowx.resume("run", steps=2000, serial=True, quiet=True)
    origins = [rainbowx.load("run", step).origin for step in (500, 1000, "1.5e3", np.int64(2000))]
    assert len(list(Path("run/weights").iterdir())) == 4 and Path("run/weights/1000.safetensors").read_bytes() == early
    assert all(0 <= origin["env_steps"] - origin["weights"] < 500 for origin in origins)
    assert sorted({origin["updates"] for origin in origins}) == [origin["updates"] for origin in origins]

    assert json.loads(command("eval", "run", "--weights", 500, "--json")).items() >= origins[0].items()
    rainbowx.export_onnx("run", "early.onnx", 500)
    exported = onnxruntime.InferenceSession("early.onnx").run(None, {"observation": np.array([0])})[0][0]
    np.testing.assert_allclose(exported, rainbowx.load("run", 500).q_values(0), rtol=1e-4)
    for wrong, message in ((700, "nearest are 500, 1000, 1500, 2000"), ("last", "or a step"), (True, "or a step")):
        with pytest.raises(RainbowxError, match=message):
            rainbowx.load("run", wrong)


def test_a_file_of_weights_loads_alone_and_tells_no_secret():
    settings = {"checkpoint.keep_every_steps": 300, "env.frame_stack": 2, "agent.atoms": 11, "agent.hidden": 12}
    quick_train("levels:Levels", "run", 400, settings | {"env.kwargs.more": {"token": "hunter2"}})
    names, state = {"best": "best", "latest": "checkpoint", 300: "weights/300"}, np.zeros((2, 1), np.float32)
    expected = {which: rainbowx.load("run", which).q_values(state) for which in names}
    for which, name in names.items():
        shutil.copy(f"run/{name}.safetensors", f"{which}.bin")
    shutil.rmtree("run")
    for which, values in expected.items():
        np.testing.assert_array_equal(rainbowx.load(f"{which}.bin").q_values(state), values)
        assert not any(word in Path(f"{which}.bin").read_bytes() for word in (b"hunter2", bytes(Path.cwd())))

    Path("cut").write_bytes(Path("best.bin").read_bytes()[:-9])
    for path, message in (("cut", "damaged"), (TESTS / "stored_runs/format-3/quantile/best.safetensors", "run folder")):
        with pytest.raises(RainbowxError, match=message):
            rainbowx.load(path)


@pytest.mark.parametrize(("kind", "stack"), [("nested", 1), ("nested", 3), ("discrete", 1), ("scalar", 2)])
def test_a_batch_is_acted_on_as_a_vector_environment_gives_and_takes_it(kind, stack):
    quick_train("toys:Signal", "run", 1200, {"env.kwargs.kind": kind, "env.frame_stack": stack})

    def make():
        env = toys.Signal(kind)
        return gymnasium.wrappers.FrameStackObservation(env, stack) if stack > 1 else env

    policy, envs = rainbowx.load("run"), gymnasium.vector.SyncVectorEnv([make] * 9)
    observations, _ = envs.reset(seed=0)
    actions = policy.act_batch(observations)
    assert envs.action_space.contains(actions) and set(actions) == {5, 6} and envs.step(actions)[1].tolist() == [1] * 9
    singles = list(gymnasium.vector.utils.iterate(envs.observation_space, observations))
    np.testing.assert_allclose(policy.q_values_batch(observations), list(map(policy.q_values, singles)), atol=1e-5)
    with pytest.raises(RainbowxError, match="a batch has"):
        policy.act_batch(singles[0])


def test_a_batch_keeps_to_its_masks_and_allows_an_episodes_last():
    policy = rainbowx.load(TESTS / "stored_runs/format-3/categorical-masked")
    actions = policy.act_batch(np.array([0, 1, 1, 1]), [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]])
    assert actions[:3].tolist() == [0, 1, 2] and actions[3] in range(3)
    with pytest.raises(RainbowxError, match="trained with masks"):
        policy.act_batch(np.array([0]))
    with pytest.raises(RainbowxError, match=r"masks have shape \(3,\)"):
        policy.act_batch(np.array([0]), [1, 1, 1])
