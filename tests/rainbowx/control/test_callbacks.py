import json
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import levels
import rainbowx
import toys
from rainbowx import RainbowxError
from rainbowx.control import callbacks
from rainbowx_core.run_folder import RunFolder, read_records
from rigs import SMALL, Watch, quick_train, sets, until

OFTEN = {"eval.every_steps": 300}
FOR_EVER = 10**8


def test_a_callback_sees_every_evaluation_with_its_files_and_then_the_last_row():
    seen = []

    def watch(progress):
        if progress.evaluation:
            assert progress.evaluation in read_records(progress.path / "evaluations.jsonl")
            assert (progress.path / "best.safetensors").exists()
        seen.append((dict(progress.metrics), progress.evaluation))
        progress.metrics.clear()  # they are its own

    result = quick_train(levels.Levels, "run", 2000, OFTEN, callbacks=[watch, watch])
    folder = RunFolder(result)
    rows, evaluations = read_records(folder.metrics), read_records(folder.evaluations)
    assert len(evaluations) > 3 and [each for _, each in seen[::2] if each] == evaluations
    assert seen[::2] == seen[1::2] and all(row in rows for row, _ in seen) and seen[-1][0] == rows[-1]


def test_stop_saves_and_the_run_can_go_on():
    def stop(progress):
        if progress.evaluation:
            progress.stop()

    result = quick_train(levels.Levels, "run", FOR_EVER, OFTEN, callbacks=[stop])
    assert result.stop_reason == "callback" and rainbowx.load("run", "latest").origin["updates"] == result.updates > 0
    assert rainbowx.resume("run", steps=result.env_steps + 1, serial=True, quiet=True).stop_reason == "steps"
    assert "goes on without the callbacks" in Watch("run").events


@pytest.mark.parametrize("error", [KeyError("mine"), SystemExit(3), KeyboardInterrupt()], ids=repr)
def test_an_exception_saves_the_run_and_reaches_the_caller(error):
    def fail(progress):
        if progress.evaluation:
            raise error

    with pytest.raises(type(error)) as caught:
        quick_train(levels.Levels, "run", FOR_EVER, OFTEN, callbacks=[fail])
    summary = Watch("run").summary
    assert caught.value is error and f"The callback 'fail' raised {type(error).__name__}" in summary["error"]
    assert rainbowx.load("run", "latest").origin["updates"] == summary["updates"] > 0


def test_an_exception_in_the_last_call_reaches_the_caller_too():
    def fail(progress):
        if (progress.path / "summary.json").exists() or progress.metrics.get("eval_return") is not None:
            until(Path("run/summary.json").exists)
            raise ValueError("late")

    with pytest.raises(ValueError, match="late"):
        quick_train(levels.Levels, "run", 400, callbacks=[fail])


def test_a_stuck_callback_holds_up_neither_training_nor_a_restart():
    seen = []

    def stuck(progress):
        until(Path("run/summary.json").exists)
        seen.append(progress.evaluation)

    faults = {"env.kwargs.fault": "raise", "env.kwargs.once": str(Path("raised").absolute()), "actor.envs": 1}
    result = rainbowx.train("toys:Faulty", out="run", steps=600, settings=SMALL | faults, callbacks=[stuck], quiet=True)
    assert result.restarts == 1 and list(filter(None, seen)) == read_records(RunFolder(result).evaluations) != []


def test_the_end_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr(callbacks, "FINISH_SECONDS", 0.2)
    release, late = threading.Event(), []

    def stuck(progress):
        release.wait()
        with pytest.raises(RainbowxError, match="has ended"):
            progress.call_envs("promote")
        late.append(True)

    assert quick_train(levels.Levels, "run", 300, callbacks=[stuck]).stop_reason == "steps"
    release.set()
    assert until(lambda: late) == [True]


def test_calls_reach_restarted_later_and_resumed_actors_over_a_redis_that_loses_its_data(cli, redis):
    book = Path("book").absolute()
    settings = SMALL | {"env.kwargs.book": str(book), "eval.kwargs.book": "", "actor.envs": 2} | OFTEN
    words = "--callback", "levels:climb", "--redis", redis.url, "--steps", FOR_EVER, *sets(settings)
    command = cli("train", "levels:Levels", "--out", "run", *words)
    run = Watch("run", command)

    def levels_by_actor():
        found = {}
        for line in book.read_text().splitlines()[:-1]:
            found.setdefault(line.split()[0], set()).add(int(line.split()[1]))
        return list(found.values())[1:]  # the first process only tried the environment

    run.until(lambda: run.row.get("info/level") == 7)
    redis.kill()
    redis.start()
    run.until(lambda: "Redis is back" in run.events or "lost its data" in run.events)
    run.kill("actor-0")
    run.until(lambda: len(levels_by_actor()) == 2)
    Path("run/enough").touch()
    assert "Stopped by a callback" in command.succeeds()

    assert levels_by_actor()[1] == {7}
    assert rainbowx.resume("run", actors=2, serial=True, quiet=True).stop_reason == "callback"  # by its name
    assert {row.get("info/level") for row in read_records(run.folder.metrics) if row["launch"]} - {None} == {7}
    assert {row["info"]["level"] for row in read_records(run.folder.evaluations)} == {1}


def pool(kind, mode):
    return lambda: kind([levels.Levels] * 2, autoreset_mode=mode)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (pool(gymnasium.vector.SyncVectorEnv, "SameStep"), {}),
        (pool(gymnasium.vector.SyncVectorEnv, "Disabled"), {}),
        (pool(gymnasium.vector.AsyncVectorEnv, "NextStep"), {}),
        (lambda: toys.Doubled(levels.Levels()), {"env.max_instances": 1}),
    ],
)
def test_calls_and_info_work_with_vectors_and_with_one_wrapped_copy(env, settings):
    def enough(progress):
        if progress.evaluation and progress.metrics.get("info/level") == 7:
            (progress.path / "enough").touch()

    quick_train(env, "run", FOR_EVER, settings | OFTEN, callbacks=[enough, levels.climb])
    assert {name for name in Watch("run").row if name.startswith("info/")} == {"info/level", "info/is_success"}
    assert read_records(Path("run/evaluations.jsonl"))[-1]["info"]["level"] == 1


def test_a_call_that_fails_ends_the_run_and_does_not_spoil_a_resume():
    def call(progress):
        if not (progress.path / "calls.jsonl").exists():
            progress.call_envs("promote", 1)
            progress.call_envs("promot")

    with pytest.raises(RainbowxError, match=r"no method 'promot'\. Did you mean 'promote'"):
        quick_train(levels.Levels, "run", FOR_EVER, callbacks=[call])
    steps = json.loads(Path("run/summary.json").read_text())["env_steps"] + 500
    assert rainbowx.resume("run", steps=steps, callbacks=[], serial=True, quiet=True).restarts == 0
    assert Watch("run").row["info/level"] == 2


def test_an_argument_that_cannot_be_sent_is_refused():
    with pytest.raises(RainbowxError, match=r"array\.tolist"):
        quick_train(levels.Levels, "run", FOR_EVER, callbacks=[lambda p: p.call_envs("promote", np.zeros(2))])


@pytest.mark.parametrize(
    ("given", "message"),
    [(print, "takes a list"), ([3], "plain function"), ([lambda: 0], "one argument"), (["levels:clim"], "clim")],
)
def test_what_is_no_callback_is_refused_before_a_folder_is_made(given, message):
    with pytest.raises(RainbowxError, match=message):
        quick_train(levels.Levels, "run", callbacks=given)
    assert not Path("run").exists()
