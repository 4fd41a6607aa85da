"""What users do with a run."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import safetensors.numpy

import rainbowx
import toys
from rainbowx_actors.envs.source import find_source
from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.settings import EnvSettings
from rigs import ROOT, SMALL, TESTS, Roles, Watch, command, quick_train, sets


def test_cartpole_is_solved_and_a_separate_evaluation_agrees(cli):
    cli("train", "CartPole-v1", "--until-return", 475, "--serial", "--seed", 3).succeeds(300)
    watch = Watch("runs/cartpole")
    assert watch.summary["stop_reason"] == "until_return"
    assert {"env_steps", "updates", "replay_size", "bottleneck"} <= watch.row.keys()
    score = json.loads(command("eval", "runs/cartpole", "--json", "--episodes", 50))
    assert score["mean_return"] == np.mean(score["returns"]) >= 450
    assert score["protocol"]["env"] == "CartPole-v1"

    policy, env = rainbowx.load("runs/cartpole"), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    for _ in range(200):
        observation, _, fell, *_ = env.step(policy.act(observation))
        assert not fell


def test_a_games_plain_name_has_no_sticky_actions():
    assert find_source(EnvSettings(id="pong")).arguments["repeat_action_probability"] == 0


def test_atari_trains_in_under_500_bytes_a_transition(cli, redis):
    settings = {"replay.min_size": 1000, "replay.samples_per_insert": 0.5, "agent.hidden": 32, "actor.envs": 4}
    settings |= {"eval.max_episode_steps": 90, "eval.episodes": 1, "learner.batch_size": 32}
    cli("train", "ALE/Pong-v5", "--out", "run", "--steps", 1500, "--redis", redis.url, *sets(settings)).succeeds()
    summary = Watch("run").summary
    assert summary["updates"] > 0 and 30 < summary["replay_bytes_per_transition"] < 500
    assert not any(b"s3cret" in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())

    score = rainbowx.evaluate("run", episodes=1, video="game.mp4")
    assert score["protocol"]["repeat_action_probability"] == 0.25
    assert score["human_normalised"] == pytest.approx((score["mean_return"] + 20.7) / (14.6 + 20.7))
    assert imageio_ffmpeg.count_frames_and_secs("game.mp4")[0] == 90
    assert rainbowx.load("run").q_values(np.zeros((4, 84, 84), np.uint8)).shape == (6,)


def test_a_second_run_never_overwrites_the_first():
    assert [quick_train("toys:Bandit-v0", None, 100).path.name for _ in range(2)] == ["bandit", "bandit-2"]
    with pytest.raises(RainbowxError, match="not empty"):
        quick_train("toys:Bandit-v0", "runs/bandit")


def test_a_local_module_and_torso_work_in_workers_and_from_another_folder(cli, tmp_path):
    shutil.copy(TESTS / "toys.py", "mine.py")
    Path("random.py").write_text("raise SystemExit('shadowed')")
    alone = {"PYTHONPATH": "", "PYTHONSAFEPATH": "1"}
    settings = SMALL | {"agent.torso": "mine:torso", "env.kwargs.start": 7}
    cli("train", "mine:Bandit-v0", "--out", "run", "--steps", 1500, *sets(settings), variables=alone).succeeds()
    Path("elsewhere").mkdir()
    assert "Mean return 1 " in cli("eval", "../run", cwd=tmp_path / "elsewhere", variables=alone).succeeds()


def test_the_example_runs_and_so_does_a_script_without_a_main_guard(spawn):
    script = (ROOT / "examples/warehouse.py").read_text().replace('if __name__ == "__main__":', "if True:")
    output = spawn(sys.executable, "-c", script).succeeds(300)  # with no file behind it, as in a notebook
    assert "Reached the return" in output and "->" in output
    with pytest.raises(RainbowxError, match="env=function"):
        rainbowx.evaluate("runs/function")


def test_an_id_registered_only_in_the_caller_reaches_the_workers():
    class Local(toys.Bandit):
        pass

    gymnasium.register("OnlyHere-v0", entry_point=Local, kwargs={"payouts": (4, 4)})
    assert rainbowx.train("OnlyHere-v0", steps=400, settings=SMALL, quiet=True).best_return == 4


def test_resume_restores_the_learner_exactly(tmp_path):
    result = quick_train(toys.Chain, "run", 1000)
    saved = safetensors.numpy.load_file("run/checkpoint.safetensors")
    learner = Roles(toys.Chain, SMALL, result.path).make("learner")
    assert learner.updates == result.updates > 0
    assert saved["adam.step.dense.0.weight"] == result.updates
    for name, tensor in learner.update.state().items():
        np.testing.assert_array_equal(tensor, saved[name])


def test_resume_goes_on_with_the_replay_the_ratio_and_the_score():
    first = quick_train(toys.Chain, "run", 2000, {"agent.gamma": 0.9})
    assert rainbowx.resume("run", quiet=True).summary == first.summary  # a finished run stays finished
    second = rainbowx.resume("run", steps=2300, serial=True, quiet=True)
    assert second.restored_transitions == first.env_steps and 2300 <= second.env_steps < 2300 + 128
    assert second.updates * 32 == pytest.approx(8 * (second.env_steps - 200), abs=256)
    assert second.wall_seconds > first.wall_seconds and second.episodes > first.episodes
    np.testing.assert_allclose(rainbowx.load("run", "latest").q_values(0), [0.2, 0.9], atol=0.1)


def test_a_truncated_checkpoint_falls_back_to_the_one_before():
    first = quick_train(toys.Chain, "run", 400)
    rainbowx.resume("run", steps=800, serial=True, quiet=True)
    folder = RunFolder("run")
    folder.checkpoint.write_bytes(folder.checkpoint.read_bytes()[:-100])
    Path("run/checkpoint.safetensors.partial").write_bytes(b"from a kill in mid-save")
    with folder.metrics.open("a") as file:
        file.write('{"env_st')
    assert rainbowx.load("run", "latest").origin["updates"] == first.updates
    assert rainbowx.resume("run", steps=1200, serial=True, quiet=True).updates > first.updates
    assert "checkpoint.safetensors is damaged" in Watch("run").events
    for path in (folder.checkpoint, folder.previous_checkpoint):
        path.write_bytes(b"")
    with pytest.raises(RainbowxError, match="No checkpoint is whole"):
        rainbowx.resume("run", steps=2000)


def test_a_full_disk_ends_the_run_and_keeps_the_last_checkpoint():
    quick_train(toys.Chain, "run", 400)
    good = Path("run/checkpoint.safetensors").read_bytes()
    Path("run/checkpoint.safetensors.partial").symlink_to("/dev/full")
    with pytest.raises(RainbowxError, match=r"checkpoint\.safetensors: No space left on device"):
        rainbowx.resume("run", steps=800, quiet=True)
    # The failed write took the link away, so the learner's last try found room.
    assert Path("run/checkpoint.previous.safetensors").read_bytes() == good


@pytest.mark.parametrize(
    ("part", "figures"),
    [
        ("actor", ["env_steps_per_second"]),
        ("replay", ["inserts_per_second", "indices_per_second", "samples_per_second", "bytes_per_transition"]),
        ("learner", ["samples_per_second", "inserts_per_second"]),
        ("pipeline", ["env_steps_per_second", "samples_per_second"]),
    ],
)
def test_bench_prints_its_figures_last(part, figures, monkeypatch):
    monkeypatch.setattr("rainbowx.bench.parts.LARGE_REPLAY", 0)
    output = command("bench", part, "--env", "CartPole-v1", "--set=replay.capacity=5000", "--seconds", 0.3, "--json")
    assert all(json.loads(output.splitlines()[-1])[name] > 0 for name in figures)
