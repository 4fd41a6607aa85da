import threading
from pathlib import Path

import pytest

import rainbowx
import toys
from rainbowx.control import sinks
from rainbowx.control.records import Records, RunFiles
from rainbowx_core.messages import Event
from rainbowx_core.run_folder import RunFolder, read_records
from rainbowx_core.sink import Sink
from rainbowx_dashboard.live.tensorboard import EventFile
from rigs import SMALL, Watch, quick_train


class Listener(Sink):
    name = "The listener"

    def __init__(self):
        self.go, self.heard = threading.Event(), []

    def metrics(self, row):
        self.go.wait()
        self.heard.append(row["n"])

    def event(self, row):
        self.heard.append(row["text"])


def test_a_stuck_sink_holds_up_no_other_and_misses_only_metrics(tmp_path, monkeypatch):
    monkeypatch.setattr(sinks, "BACKLOG", 50)
    listener, folder = Listener(), RunFolder(tmp_path)
    records = Records(folder, {}, {}, [listener])
    for number in range(500):
        records.metrics({"n": number})
    records.event(Event("info", "late"), 0)
    records.metrics({"n": 500}, last=True)
    Watch(tmp_path).until(lambda: Watch(tmp_path).row.get("n") == 500)
    listener.go.set()
    records.close()
    assert listener.heard[:50] == list(range(50)) and listener.heard[-2:] == ["late", 500] and len(listener.heard) <= 53


def test_a_killed_actor_is_restarted_while_the_files_and_tensorboard_are_stuck(monkeypatch):
    restarted, tell = threading.Event(), Records.event

    def note(records, event, seconds):
        if event.kind == "restart":
            restarted.set()
        tell(records, event, seconds)

    def after_the_restart(method):
        def wait(*arguments):
            assert restarted.wait(90)
            method(*arguments)

        return wait

    monkeypatch.setattr(Records, "event", note)
    for sink in (RunFiles, EventFile):
        monkeypatch.setattr(sink, "metrics", after_the_restart(sink.metrics))
    faults = {"env.kwargs.fault": "raise", "env.kwargs.once": str(Path("raised").absolute()), "actor.envs": 1}
    result = rainbowx.train("toys:Faulty", out="run", steps=400, settings=SMALL | faults, quiet=True)
    rows = read_records(RunFolder(result).metrics)
    assert result.restarts == 1 and rows[0]["env_steps"] == 0 and rows[-1]["env_steps"] == result.env_steps


def test_a_sink_that_fails_is_dropped_with_one_warning(monkeypatch):
    monkeypatch.setattr(EventFile, "event", lambda self, row: 1 / 0)
    assert quick_train(toys.Bandit, "run", 1000).stop_reason == "steps"
    assert Watch("run").events.count("TensorBoard raised ZeroDivisionError") == 1


def test_a_run_whose_files_cannot_be_written_ends_saved_and_with_the_cause():
    quick_train(toys.Bandit, "run", 300)
    Path("run/state.json.partial").mkdir()
    with pytest.raises(rainbowx.RainbowxError, match=r"state\.json"):
        rainbowx.resume("run", steps=10**9, serial=True, quiet=True)
    summary = Watch("run").summary
    assert summary["stop_reason"] == "error" and rainbowx.load("run", "latest").origin["updates"] == summary["updates"]
