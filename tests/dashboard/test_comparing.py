"""Many runs on one page, in a real browser."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pages import HOSTILE, change_state, lowest_contrast, made_up_run, overflows
from rigs import address_of, quick_train


@pytest.fixture
def show(page, cli):
    def open_page():
        page.set_viewport_size({"width": 1400, "height": 1400})
        page.goto(address_of(cli("dashboard", "runs", "--port", 0)))
        return page.get_by_label("Return", exact=True)

    return open_page


def point_at(chart, share):
    chart.locator(".u-over").scroll_into_view_if_needed()
    box = chart.locator(".u-over").bounding_box()
    chart.page.mouse.move(box["x"] + share * box["width"], box["y"] + 20)


def test_runs_are_read_at_the_pointer_zoomed_hidden_and_told_apart(page, show):
    made_up_run(
        "runs/long", {1000: 10, 5000: 50, 5100: 51, 10_000: 99}, {"agent.gamma": 0.5}, fitted={"actor.count": 3}
    )
    short = made_up_run("runs/short", {1000: 20, 5000: 70}, {"env.kwargs.x": HOSTILE}, phase="running")
    chart = show()
    readout, legend = chart.locator(".readout li"), chart.locator(".legend")
    expect(page.locator("tr[data-run] .differences").first).to_have_text("env.kwargs={}agent.gamma=0.5")
    assert "<img src=x" in page.locator("tr[data-run] .differences").last.inner_text()

    point_at(chart, 0.5)
    expect(readout).to_have_text(["short 70", "long 50"])  # at the step of their weights
    point_at(chart, 0.9)
    expect(readout).to_have_text(["long 99", "short –"])

    point_at(chart, 0.4)
    page.mouse.down()
    point_at(chart, 0.6)
    page.mouse.up()
    change_state(short, phase="finished", stop_reason="steps")
    expect(page.locator("#condition")).to_have_text("finished")
    point_at(chart, 0.55)
    expect(readout).to_have_text(["long 51", "short –"])
    page.get_by_role("button", name="Reset zoom").click()
    point_at(chart, 0.1)
    expect(readout).to_have_text(["short 20", "long 10"])

    chart.get_by_role("button", name="by steps").click()
    page.get_by_label("Show long").uncheck()
    point_at(chart, 0.99)
    expect(readout).to_have_text(["short 70"])
    expect(legend).to_contain_text(re.compile(r"at 5[45]s"))


def test_twenty_runs_on_two_environments_stay_readable_and_more_may_come(page, show):
    for number in range(20):
        asked = {"env.id": "AB"[number // 10], "run.seed": number % 5, "agent.n_step": 1 + number // 5 % 2}
        made_up_run(f"runs/study/{number}", {1000: number}, asked, phase="failed" if number == 13 else "finished")
    Path("runs/plots").mkdir()
    made_up_run("runs/torn", {1: 1}).config.write_text("[")
    chart = show()
    expect(page.locator("#environments button")).to_have_text(["A · 10 runs", "B · 10 runs · 1 failed"])
    expect(page.locator("#run-rows th")).to_have_text(["A", "B"])
    expect(page.locator("tr[data-run]", has=page.locator(".failed"))).to_contain_text("study/13")
    expect(page.locator("#notes li")).to_have_text([re.compile("plots holds no run"), re.compile("torn is damaged")])
    assert len({dot.get_attribute("class") for dot in page.locator("#run-rows .dot").all()}) == 2  # seeds share one

    chosen = page.get_by_role("button", name="study/17")
    chosen.focus()
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text("study/17")
    page.locator("#advice").select_text()
    chosen.evaluate("(button) => button.focus()")
    selected = page.evaluate("String(getSelection())")
    made_up_run("runs/late", {1000: 0})
    expect(page.locator("tr[data-run]")).to_have_count(21)
    expect(chosen).to_be_focused()
    assert "has finished" in selected == page.evaluate("String(getSelection())")
    point_at(chart, 0.999)
    expect(chart.locator(".readout li")).to_have_text([f"study/{number} {number}" for number in range(19, 9, -1)])

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert lowest_contrast(page) >= 4.5
    page.mouse.move(0, 0)
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_timeout(100)
    assert not overflows(page)


def test_a_run_on_a_gpu_has_its_panels(page, show, gpu):
    quick_train("toys:Chain", "runs/card", 500, device="cuda")
    show()
    expect(page.locator("#about")).to_contain_text("cuda:0")
    expect(page.get_by_label("GPU", exact=True).locator(".legend")).to_contain_text(re.compile(r"\d%"))
    expect(page.get_by_label("Memory", exact=True).locator(".legend b")).to_have_text([re.compile(r"\d [kMG]B")] * 2)
