"""How a run ends or goes wrong, as a real browser shows it."""

import re
import signal
import time
from pathlib import Path
from urllib.request import urlopen

import filelock
import pytest
from playwright.sync_api import expect

import toys
from pages import change_state, made_up_run
from rainbowx_core.messages import Event
from rainbowx_dashboard.live.diagnosis import Adviser, Finding
from rigs import LEISURELY, Watch, address_of, quick_train, sets, until

ENDLESS = ("--out", "run", "--steps", "1e9", *sets(LEISURELY | {"eval.every_steps": 300, "eval.episodes": 1}))
GATED = """
import pathlib, toys

class Gated(toys.Bandit):
    def step(self, action):
        if pathlib.Path("break").exists():
            raise OSError("the cable is out")
        observation, _, *rest = super().step(action)
        return observation, 484.6 if pathlib.Path("win").exists() else 2.0, *rest
"""


@pytest.fixture
def begin(page, cli):
    """A run that has been evaluated, with its own page open."""

    def start(*options):
        Path("gated.py").write_text(GATED)
        command = cli("train", "gated:Gated", *ENDLESS, *options)
        page.goto(address_of(command))
        expect(page.locator(".stage[data-part=weights]")).to_contain_text("best 2")
        return command

    return start


def test_a_page_in_the_background_learns_of_the_finish_and_the_terminals_score(page, begin):
    command = begin("--serial", "--until-return", 400)
    expect(page.locator("#no-clip")).to_contain_text(re.compile("without --serial.*rainbowx eval .*run --video"))
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
    Path("win").touch()
    assert "Best evaluation: 485." in command.succeeds()
    expect(page.locator("#condition")).to_have_text("finished")
    expect(page.locator("#advice")).to_contain_text("it reached the return. Best evaluation: 485.")
    expect(page.get_by_label("Return", exact=True).locator(".legend")).to_contain_text("eval 485")


def test_the_episode_card_offers_no_command_that_would_be_refused(page, cli):
    Path("pooled.py").write_text(
        "import gymnasium.vector as v, toys\nmake = lambda: v.SyncVectorEnv([toys.Bandit] * 2)"
    )
    quick_train("pooled:make", "runs/pool", 100)
    quick_train(lambda: toys.Bandit(), "runs/function", 100)
    page.goto(address_of(cli("dashboard", "runs", "--port", 0)))
    for name, reason in (("pool", "A vector environment"), ("function", "A serial run")):
        page.locator("#run-rows").get_by_role("button", name=name).click()
        expect(page.locator("#no-clip")).to_have_text(re.compile(f"^{reason}.* here.$"))


def test_trouble_comes_first_and_a_failure_is_named(page, begin):
    command = begin()
    watch, troubles = Watch("run", command), page.locator("#troubles")
    expect(page.locator("#no-clip")).to_contain_text("No episodes are filmed. ")
    frozen = watch.worker("evaluator")
    frozen.suspend()
    watch.kill("learner")
    expect(troubles).to_contain_text("learner is restarted")
    expect(troubles).to_contain_text(re.compile(r"The evaluator has been silent for \d+ s, and nothing is scored"))
    expect(page.locator("#condition")).to_have_text("in trouble")
    expect(page.locator("#advice")).to_be_empty()
    assert troubles.bounding_box()["y"] < page.locator("#pipeline").bounding_box()["y"]
    frozen.resume()
    expect(troubles).not_to_contain_text("evaluator")

    Path("break").touch()
    assert command.wait() == 1
    expect(page.locator("#condition")).to_have_text("failed")
    expect(page.locator("#advice")).to_contain_text(re.compile("Best evaluation: 2.*the cable is out"))


def test_ctrl_c_is_shown_as_saved_and_a_resume_takes_the_page_over(page, begin, cli):
    command = begin("--serial", "--port", 0)
    port = address_of(command).rpartition(":")[2]
    command.process.send_signal(signal.SIGINT)
    expect(page.locator("#condition")).to_have_text("stopped")
    expect(page.locator("#advice")).to_contain_text(re.compile("saved. Best evaluation: 2.*rainbowx resume /.*run"))
    command.succeeds()

    change_state(Watch("run").folder, phase="running", time=time.time() - 100)  # as a killed run leaves it
    command = cli("resume", "run", "--serial", "--port", port)
    assert b'"condition":"running"' in urlopen(f"{address_of(command)}/api/runs").read()
    expect(page.locator("#condition")).to_have_text("running")
    command.process.kill()
    expect(page.locator("#advice")).to_contain_text("did not say how the run ended")


def test_a_run_whose_process_lives_is_not_called_dead(page, cli):
    folder = made_up_run("run", {100: 7}, phase="running", time=time.time() - 100)
    with filelock.FileLock(folder.lock):
        page.goto(address_of(cli("dashboard", "run", "--port", 0)))
        expect(page.locator("#condition")).to_have_text("silent")
    expect(page.locator("#advice")).to_contain_text(re.compile("is dead.*Best evaluation: 7"))


def test_advice_changes_only_once_it_has_been_wrong_for_five_seconds():
    adviser, learner, actors = Adviser(), Finding("learner", "l", True), Finding("actors", "a", True)
    findings = [Finding("actors", "w"), *[learner, actors] * 3, *[actors] * 5, Finding("replay", "")]
    assert [adviser.steady(each, now).advice for now, each in enumerate(findings)] == [*"wlllllllllaa", ""]


def test_restarts_are_trouble_for_a_minute():
    adviser = Adviser()
    for now in (0, 20, 40):
        adviser.note_restart(Event("restart", f"actor-0 is restarted at {now}.", "actor"), now)
    assert [adviser.troubles([], False, now) for now in (50, 90, 101)] == [
        ["3 restarts in the last minute. The latest: actor-0 is restarted at 40."],
        ["actor-0 is restarted at 40."],
        [],
    ]


def test_a_page_attached_through_redis_sees_joined_hosts_and_the_end(page, cli, redis):
    page.goto(address_of(cli("dashboard", "--redis", redis.url, "--port", 0)))
    expect(page.locator("#name")).to_have_text("Waiting for a run")
    command = cli("train", "toys:Bandit-v0", *ENDLESS, "--redis", redis.url)
    Path("sitecustomize.py").write_text("import socket\nsocket.gethostname = lambda: 'far-away'")
    until(lambda: Watch("run").row.get("eval_return"), what="an evaluation")
    cli("actor", "--redis", redis.url, variables={"PYTHONPATH": f"{Path.cwd()}:{Path(__file__).parent.parent}"})
    expect(page.locator("#actors .host")).to_have_count(2)
    expect(page.locator("#actors .host", has_text="far-away (1)")).to_be_visible()
    command.process.send_signal(signal.SIGINT)
    expect(page.locator("#advice")).to_contain_text("stopped and saved. Best evaluation: 1.")
