"""The diagnosis, the page in a real browser, and what is exported."""

import copy
import csv
import json
import re
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import msgspec
import pytest
from playwright.sync_api import expect
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import toys
from pages import HOSTILE
from rainbowx.control.tally import Tally
from rainbowx.launch.roles import Surroundings, make_role
from rainbowx.transports.memory import MemoryTransport
from rainbowx_core.messages import Identity, Report
from rainbowx_core.run_folder import RunFolder, read_records
from rainbowx_core.transport import Channel
from rainbowx_dashboard.live.diagnosis import diagnose
from rainbowx_dashboard.live.server import DEFAULT_PORT
from rainbowx_dashboard.live.views import read_state
from rainbowx_dashboard.reports.report import write_report
from rigs import LEISURELY, SMALL, Roles, Watch, address_of, quick_train, sets, until


def slowed(function, seconds, only_if=lambda result: True):
    def slow(*arguments):
        result = function(*arguments)
        if only_if(result):
            time.sleep(seconds)
        return result

    return slow


@pytest.mark.parametrize(
    ("slow", "relief"),
    [("actors", "--actors"), ("replay", "block_steps"), ("transport", "block_steps"), ("learner", "--device")],
)
def test_the_part_that_is_slowed_is_named(slow, relief, tmp_path):
    """Real roles, each on a thread, and the real tally of their reports."""
    roles = Roles(
        partial(toys.Bandit, seconds=0.002 * (slow == "actors")),
        SMALL | {"agent.name": "linear", "replay.samples_per_insert": 2},
        tmp_path,
    )
    transport, stop = MemoryTransport(), threading.Event()
    reports = Channel(copy.copy(transport), "run")  # the same queues, but never slowed
    if slow == "transport":
        transport.pop = slowed(transport.pop, 0.2, only_if=bool)
    team = [
        make_role(roles.plan, Channel(transport, "run"), Identity(name), Surroundings(roles.folder, roles.factories))
        for name in ("learner", "replay", "actor")
    ]
    if slow == "learner":
        team[0].update._on_cpu = slowed(team[0].update._on_cpu, 0.03)
    if slow == "replay":
        team[1].store.sample = slowed(team[1].store.sample, 0.25)

    def work(role):
        while not stop.is_set():
            role.turn(0.05)

    threads = [threading.Thread(target=work, args=(role,)) for role in team]
    tally = Tally(roles.settings, False, {}, roles.plan.ledger)
    for thread in threads:
        thread.start()
    try:
        while tally.values["updates"] < 100:
            report = reports.receive([Report], 30)
            tally.add(msgspec.structs.replace(report, pid=hash(report.identity.role)), 0)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    part, sentence, _ = diagnose(tally.row(1, 1), tally.table(True), roles.settings)
    assert part == slow and relief in sentence


def test_a_live_run_is_shown_and_then_looks_dead(page, cli, redis, need):
    with ExitStack() as stack:
        squatter = None
        with suppress(OSError):  # something else may have the port, and give it up at any time
            squatter = stack.enter_context(socket.create_server(("127.0.0.1", DEFAULT_PORT)))
        settings = LEISURELY | {"eval.every_steps": 500, "eval.max_episode_steps": 20, "eval.episodes": 1}
        command = cli(
            "train",
            "CartPole-v1",
            "--out",
            HOSTILE,
            "--steps",
            "1e9",
            "--actors",
            2,
            "--redis",
            redis.url,
            *sets(settings),
        )
        watch, own = Watch(HOSTILE, command), address_of(command)
    assert squatter is None or not own.endswith(str(DEFAULT_PORT))

    for address in (own, address_of(cli("dashboard", "--redis", redis.url, "--port", 0))):
        page.goto(address)
        expect(page.locator("#condition")).to_have_text("running")
        expect(page.locator("#name")).to_have_text(HOSTILE)
        expect(page.locator("#about")).to_contain_text(re.compile("CartPole-v1 · (cpu|cuda)"))
        expect(page.locator("#advice")).to_contain_text(re.compile("(is|are) the bottleneck"))
        expect(page.get_by_label("Return", exact=True).locator(".legend")).to_contain_text(re.compile(r"eval \d"))
        expect(page.locator("#actors .actor")).to_have_count(2)
        until(lambda: page.evaluate("document.getElementById('clip').naturalWidth"), what="the episode")
        assert page.locator("img[src=x]").count() == 0

    text = urlopen(f"{own}/metrics").read()
    subprocess.run([need("promtool"), "check", "metrics"], input=text, check=True)
    assert re.search(rb'^rainbowx_env_steps_total\{run="<img.*"\} [1-9]', text, re.MULTILINE)
    for request in (Request(f"{own}/api/runs", method="POST"), Request(own, headers={"Host": "elsewhere.example"})):
        with pytest.raises(HTTPError):
            urlopen(request)

    watch.worker("actor-1").suspend()
    expect(page.locator("#actors .actor.silent")).to_contain_text("actor-1")
    watch.kill("actor-1")
    expect(page.locator("#events")).to_contain_text("actor-1 is restarted")
    command.process.send_signal(signal.SIGKILL)
    expect(page.locator("#condition")).to_have_text("dead")
    assert b"rainbowx_samples_per_second{" not in urlopen(f"{address}/metrics").read()


def test_finished_runs_overlay_and_a_thousand_actors_stay_usable(page, cli):
    for name in ("runs/a", "runs/b"):
        folder = RunFolder(quick_train("levels:Levels", name, 500, {"env.kwargs.more": {HOSTILE: -2.5}}))
    state = read_state(folder)
    actor = next(role for role in state.roles if role["role"] == "actor")
    crowd = [actor | {"name": f"actor-{number}", "host": f"host-{number // 50}"} for number in range(1000)]
    folder.state.write_bytes(msgspec.json.encode(msgspec.structs.replace(state, roles=crowd)))
    command = cli("dashboard", "runs", "--port", 0)
    page.goto(address_of(command))
    expect(page.locator("#condition")).to_have_text("finished")
    expect(page.locator(".chart", has_text=HOSTILE).locator(".legend")).to_have_text("eval -2.5training -2.5")
    assert page.locator("img[src=x]").count() == 0
    page.locator("#runs button", has_text="b").click()
    expect(page.locator("#actors tr")).to_have_count(20)
    page.locator("#actors tr", has_text="host-3 ").click()
    expect(page.locator("#actors tr")).to_have_count(70)
    page.locator("#filter").fill("actor-777")
    expect(page.locator("#actors .actor")).to_have_text([re.compile("actor-777")])


@pytest.mark.parametrize("count", [1, 7, 1000, 60_000])
def test_a_long_history_is_sampled_evenly_up_to_its_end(count):
    Path("rows").write_text("".join(json.dumps({"n": n, "pad": "x" * 100}) + "\n" for n in range(count)) + '{"torn')
    numbers = [row["n"] for row in read_records(Path("rows"), most=100)]
    assert numbers == sorted(set(numbers)) and numbers[-1] == count - 1
    assert min(count, 50) <= len(numbers) < 200 and numbers[len(numbers) // 2] == pytest.approx(
        count / 2, abs=count / 20 + 1
    )


def test_tensorboard_gets_the_last_row():
    result = quick_train(toys.Chain, "run", 500)
    last = EventAccumulator("run/tensorboard").Reload().Scalars("updates")[-1]
    assert (last.step, last.value) == (result.env_steps, result.updates)


def test_a_report_groups_seeds_and_sets_published_scores_beside_atari(page):
    for seed, score in enumerate((10, 14, 18)):
        folder = RunFolder(quick_train(toys.Chain, f"runs/{seed}", 300, seed=seed))
        last = read_records(folder.evaluations)[-1]
        folder.append(folder.evaluations, last | {"mean_return": score, "protocol": {"game": "pong", "env": HOSTILE}})
    quick_train(toys.Chain, "runs/other", 300, {"agent.sigma0": 0.3})
    path = write_report([Path("runs")], Path("out"))
    seeds, other = csv.DictReader(path.with_suffix(".csv").read_text().splitlines())
    assert (seeds["agent"], seeds["runs"], other["agent"]) == (
        "rainbow agent.sigma0=0.1",
        "3",
        "rainbow agent.sigma0=0.3",
    )
    assert float(seeds["high"]) == pytest.approx(14 + 4.303 * 4 / 3**0.5, abs=0.01)  # Student's t with 2 degrees
    page.set_content(path.read_text())
    expect(page.locator("tr", has_text="Rainbow, published")).to_contain_text("20.9")
    assert page.locator("img").count() == 0 and page.locator("svg").count() == 2
