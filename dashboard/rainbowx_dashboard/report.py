"""`rainbowx report`: learning curves and a score table, as one HTML file and a CSV file."""

import base64
import csv
import io
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rainbowx_core.errors import RainbowxError
from rainbowx_core.intervals import margin
from rainbowx_core.run_folder import find_runs, read_records
from rainbowx_dashboard.published import human_normalised, published

# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = ("run.", "checkpoint.", "eval.", "actor.count", "actor.stall", "learner.device", "learner.threads")


@dataclass
class Experiment:
    env: str
    settings: dict[str, Any]
    runs: list[list[dict[str, Any]]]  # each run's evaluations
    label: str = ""

    def curves(self, axis: str, points: int = 100) -> tuple[np.ndarray, np.ndarray]:
        """Positions up to where the shortest run ends, and [runs, points] returns at those."""
        start, end = max(run[0][axis] for run in self.runs), min(run[-1][axis] for run in self.runs)
        grid = np.linspace(min(start, end), end, points)
        returns = [
            np.interp(grid, [row[axis] for row in run], [row["mean_return"] for row in run]) for run in self.runs
        ]
        return grid, np.array(returns)

    def scores(self) -> dict[str, Any]:
        """The score is that of the last evaluation, since the best of many is biased upward."""
        lasts = [run[-1] for run in self.runs]
        sample = [last["mean_return"] for last in lasts] if len(lasts) > 1 else lasts[0]["returns"]
        mean, protocol = float(np.mean(sample)), lasts[0]["protocol"]
        spread = margin(sample, 0.975) if len(sample) > 1 else None
        known = published(protocol.get("game", ""))
        return {
            "environment": self.env,
            "agent": self.label,
            "runs": len(lasts),
            "steps": int(np.mean([last["env_steps"] for last in lasts])),
            "minutes": float(np.mean([last["wall_seconds"] for last in lasts])) / 60,
            "final_return": mean,
            "low": None if spread is None else mean - spread,
            "high": None if spread is None else mean + spread,
            "interval_over": "runs" if len(lasts) > 1 else "episodes",
            "best_evaluation": float(np.mean([max(row["mean_return"] for row in run) for run in self.runs])),
            "human_normalised": human_normalised(protocol.get("game", ""), mean),
            **{f"published_{name}": known.get(name) for name in ("random", "human", "dqn", "rainbow")},
            "protocol": json.dumps(protocol),
        }


def _experiments(paths: list[Path]) -> tuple[dict[str, list[Experiment]], list[str]]:
    """By environment. Also the runs that have no evaluation."""
    groups: dict[str, Experiment] = {}
    unscored = []
    for folder in find_runs(paths):
        tables = folder.read_start()[0].to_tables()
        flat = {f"{section}.{key}": value for section in tables for key, value in tables[section].items()}
        settings = {key: value for key, value in flat.items() if not key.startswith(_INCIDENTAL)}
        if evaluations := read_records(folder.evaluations):
            key = json.dumps(settings, sort_keys=True)
            groups.setdefault(key, Experiment(settings["env.id"], settings, [])).runs.append(evaluations)
        else:
            unscored.append(folder.path.name)
    by_env = defaultdict(list)
    for experiment in groups.values():
        by_env[experiment.env].append(experiment)
    for experiment in groups.values():  # named by its agent, and by how it differs from others of that agent
        own = experiment.settings
        peers = [
            other.settings for other in by_env[experiment.env] if other.settings["agent.name"] == own["agent.name"]
        ]
        differing = [key for key in own if any(peer.get(key, own[key]) != own[key] for peer in peers)]
        experiment.label = " ".join([own["agent.name"], *(f"{key}={own[key]}" for key in differing)])
    return by_env, unscored


def _chart(experiments: list[Experiment]) -> str:
    """An SVG image, in base 64."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, axis, label in zip(panels, ("env_steps", "wall_seconds"), ("steps", "seconds"), strict=True):
        for number, experiment in enumerate(experiments):
            colour = f"C{number % 10}"
            grid, returns = experiment.curves(axis)
            mean, marker = returns.mean(0), "o" if grid[0] == grid[-1] else ""
            panel.plot(grid, mean, color=colour, marker=marker, label=experiment.label.replace("$", r"\$"))
            if len(returns) > 1:
                spread = np.array([margin(column, 0.975) for column in returns.T])
                panel.fill_between(grid, mean - spread, mean + spread, color=colour, alpha=0.15, linewidth=0)
                for run in experiment.runs:
                    panel.plot(
                        [row[axis] for row in run], [row["mean_return"] for row in run], colour, lw=0.5, alpha=0.5
                    )
        panel.set_xlabel(label)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("evaluation return")
    panels[1].legend(frameon=False, fontsize=8)
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return base64.b64encode(image.getvalue()).decode()


def write_report(paths: list[Path], out: Path) -> Path:
    """Returns the path of the page. The table goes beside it."""
    by_env, unscored = _experiments(paths)
    if not by_env:
        raise RainbowxError("None of these runs has been evaluated yet.")
    if out.suffix in (".md", ".png", ".pdf", ".svg", ".csv", ".json"):
        raise RainbowxError("The report is an HTML page: --out takes a name that ends in .html, or a folder.")
    tables = {env: [experiment.scores() for experiment in experiments] for env, experiments in by_env.items()}
    template = Environment(autoescape=True).from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    html = template.render(tables=tables, charts={env: _chart(by_env[env]) for env in by_env}, unscored=unscored)
    page = out if out.suffix == ".html" else out / "report.html"
    rows = [row for table in tables.values() for row in table]
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(html, "utf-8")
        with page.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    except OSError as error:
        raise RainbowxError(f"Could not write {page}: {error.strerror}.") from error
    return page
