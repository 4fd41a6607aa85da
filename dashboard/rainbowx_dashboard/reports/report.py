"""`rainbowx report`: learning curves and a score table, as one HTML file and a CSV file."""

import base64
import csv
import io
from pathlib import Path

from jinja2 import Environment
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rainbowx_core.errors import RainbowxError
from rainbowx_core.intervals import bootstrap
from rainbowx_core.user_metrics import TRAINING, of_kind
from rainbowx_dashboard.reports.experiments import Experiment, across_environments, find_experiments

FEW = 5  # experiments in a chart, up to which their intervals are shaded


def _chart(experiments: list[Experiment]) -> str:
    """An SVG image, in base 64."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, axis, label in zip(panels, ("env_steps", "wall_seconds"), ("steps", "seconds"), strict=True):
        for number, experiment in enumerate(experiments):
            grid, returns = experiment.curves(axis)
            centre, low, high = bootstrap(returns.T)
            style = {"color": f"C{number % 10}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
            marker = "o" if grid[0] == grid[-1] else ""
            panel.plot(grid, centre, marker=marker, label=experiment.label.replace("$", r"\$"), **style)
            if len(experiments) <= FEW:
                panel.fill_between(grid, low, high, color=style["color"], alpha=0.15, linewidth=0)
        panel.set_xlabel(label)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("evaluation return")
    panels[1].legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return base64.b64encode(image.getvalue()).decode()


def write_report(paths: list[Path], out: Path) -> Path:
    """Returns the path of the page. The table goes beside it."""
    by_env, unscored = find_experiments(paths)
    if not by_env:
        raise RainbowxError("None of these runs has been evaluated yet.")
    if out.suffix in (".md", ".png", ".pdf", ".svg", ".csv", ".json"):
        raise RainbowxError("The report is an HTML page: --out takes a name that ends in .html, or a folder.")
    tables = {env: [experiment.scores() for experiment in experiments] for env, experiments in by_env.items()}
    template = Environment(autoescape=True).from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    charts = {env: _chart(experiments) for env, experiments in by_env.items()}
    names = {
        env: list(dict.fromkeys(name for row in rows for name in of_kind(row, TRAINING)))
        for env, rows in tables.items()
    }
    html = template.render(
        tables=tables, names=names, charts=charts, overall=across_environments(by_env), unscored=unscored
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
