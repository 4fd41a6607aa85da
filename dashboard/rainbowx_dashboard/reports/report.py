"""`rainbowx report`: learning curves and a score table, as one HTML file and a CSV file."""

import csv
import io
import sys
from pathlib import Path
from typing import Any

from jinja2 import Environment
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rainbowx_core.errors import RainbowxError
from rainbowx_core.finding import find_runs, require_paths
from rainbowx_core.intervals import bootstrap
from rainbowx_core.user_metrics import TRAINING, of_kind
from rainbowx_dashboard.reports.experiments import Experiment, across_environments, group_experiments

FEW = 5  # experiments in a chart, up to which their intervals are shaded
COLOURS = ("#4f7cf5", "#d98e04", "#1fa880", "#f0566c", "#a06cf0", "#22a3c4", "#c96a36", "#8a94ab", "#d152b8", "#7fa521")
DASHES = ("solid", "dashed", "dotted")
_INK = "#010203"  # stands for the page's own colour of text


def _style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number // len(COLOURS) % len(DASHES)]}


def _chart(experiments: list[Experiment], axis: str, label: str) -> str:
    """SVG, to go inside the page. It holds no text of the user's: the table is its legend."""
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    panel = figure.subplots()
    for number, experiment in enumerate(experiments):
        grid, returns = experiment.curves(axis)
        centre, low, high = bootstrap(returns.T)
        panel.plot(grid, centre, marker="o" if grid[0] == grid[-1] else "", **_style(number))
        if len(experiments) <= FEW:
            panel.fill_between(grid, low, high, color=_style(number)["color"], alpha=0.15, linewidth=0)
    panel.set_xlabel(label, color=_INK)
    panel.set_ylabel("evaluation return", color=_INK)
    panel.tick_params(colors=_INK)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(alpha=0.25)
    panel.spines[:].set_visible(False)
    image = io.StringIO()
    figure.savefig(image, format="svg", transparent=True)
    return "<svg" + image.getvalue().partition("<svg")[2].replace(_INK, "currentColor")


def write_report(paths: list[Path], out: Path) -> Path:
    """Returns the path of the page. The table goes beside it."""
    require_paths(paths)
    found = find_runs(paths)
    if not found.runs:
        raise RainbowxError(" ".join(found.notes))
    for note in found.notes:
        print(f"Stepped over: {note}", file=sys.stderr)
    by_env, unscored = group_experiments(found)
    if not by_env:
        raise RainbowxError("None of these runs has been evaluated yet.")
    if out.suffix in (".md", ".png", ".pdf", ".svg", ".csv", ".json"):
        raise RainbowxError("The report is an HTML page: --out takes a name that ends in .html, or a folder.")
    tables = {env: [experiment.scores() for experiment in experiments] for env, experiments in by_env.items()}
    template = Environment(autoescape=True).from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    axes = (("env_steps", "steps"), ("wall_seconds", "seconds"))
    charts = {env: [_chart(experiments, *axis) for axis in axes] for env, experiments in by_env.items()}
    names = {
        env: list(dict.fromkeys(name for row in rows for name in of_kind(row, TRAINING)))
        for env, rows in tables.items()
    }
    html = template.render(
        tables=tables,
        names=names,
        charts=charts,
        overall=across_environments(by_env),
        unscored=unscored,
        notes=found.notes,
        style=_style,
    )
    page = out if out.suffix == ".html" else out / "report.html"
    rows = [row for table in tables.values() for row in table]
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(html, "utf-8")
        with page.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, dict.fromkeys(name for row in rows for name in row))
            writer.writeheader()
            writer.writerows(rows)
    except OSError as error:
        raise RainbowxError(f"Could not write {page}: {error.strerror}.") from error
    return page
