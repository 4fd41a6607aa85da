"""Groups runs into experiments, and scores those."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rainbowx_core.intervals import bootstrap, margin
from rainbowx_core.run_folder import find_runs, read_labels, read_records
from rainbowx_core.user_metrics import TRAINING, Means, prefixed
from rainbowx_dashboard.reports.published import human_normalised, published

# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = ("run.", "checkpoint.", "eval.", "actor.count", "actor.stall", "learner.device", "learner.threads")
_TELLING = ("run.start_from", "eval.env", "eval.kwargs")  # but not if they differ in one of these
_OPTIONAL = (*_TELLING, "agent.loss", "agent.torso")  # these are unset where they are missing, not unused


@dataclass
class Experiment:
    env: str
    settings: dict[str, Any]
    runs: list[list[dict[str, Any]]]  # each run's evaluations
    label: str = ""
    unscored_ends: list[str] = field(default_factory=list)  # runs whose last weights were never evaluated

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
        info = Means()
        for last in lasts:
            info.add(last.get("info", {}))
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
            **_estimate("iqm", [last["mean_return"] for last in lasts]),
            **_estimate("curve", self.curves("env_steps")[1].mean(1)),
            "best_evaluation": float(np.mean([max(row["mean_return"] for row in run) for run in self.runs])),
            "human_normalised": human_normalised(protocol.get("game", ""), mean),
            **{f"published_{name}": known.get(name) for name in ("random", "human", "dqn", "rainbow")},
            **prefixed(info.means(), TRAINING),
            "not_final": ", ".join(self.unscored_ends),
            "protocol": json.dumps(protocol),
        }


def find_experiments(paths: list[Path]) -> tuple[dict[str, list[Experiment]], list[str]]:
    """By environment. Also the runs that have no evaluation."""
    groups: dict[str, Experiment] = {}
    unscored, labels = [], cache(read_labels)
    for folder in find_runs(paths):
        tables = folder.read_start()[0].to_tables()
        flat = {f"{section}.{key}": value for section in tables for key, value in tables[section].items()}
        settings = {key: value for key, value in flat.items() if key in _TELLING or not key.startswith(_INCIDENTAL)}
        if evaluations := read_records(folder.evaluations):
            label = labels(folder.path.resolve().parent).get(folder.path.resolve().name, "")
            key = json.dumps([label, settings], sort_keys=True)
            experiment = groups.setdefault(key, Experiment(settings["env.id"], settings, [], label))
            experiment.runs.append(evaluations)
            last, trained = evaluations[-1], folder.last_metrics()
            if not last["confirmed"] and last["updates"] < trained.get("updates", 0):
                experiment.unscored_ends.append(
                    f"{folder.path.name} (step {last['env_steps']:,} of {trained['env_steps']:,})"
                )
        else:
            unscored.append(folder.path.name)
    by_env = defaultdict(list)
    for experiment in groups.values():
        by_env[experiment.env].append(experiment)
    for experiments in by_env.values():  # each is named by its study or agent, and by how it differs from namesakes
        names = [experiment.label or experiment.settings["agent.name"] for experiment in experiments]
        for name, experiment in zip(names, experiments, strict=True):
            own = experiment.settings
            peers = [other.settings for other, other_name in zip(experiments, names, strict=True) if other_name == name]
            differing = [
                key
                for key, value in own.items()
                if any(peer.get(key, None if key in _OPTIONAL else value) != value for peer in peers)
            ]
            experiment.label = " ".join([name, *(f"{key}={own[key]}" for key in differing)])
    return by_env, unscored


def across_environments(by_env: dict[str, list[Experiment]]) -> list[dict[str, Any]]:
    """The normalised final returns of each agent that was run on every environment, if there are several."""
    strata = defaultdict(list)
    for experiments in by_env.values():
        seen = [row["mean_return"] for experiment in experiments for run in experiment.runs for row in run]
        known = published(experiments[0].runs[0][-1]["protocol"].get("game", ""))
        zero, one = known.get("random", min(seen)), known.get("human", max(seen))
        for experiment in experiments:
            strata[experiment.label].append(
                [(run[-1]["mean_return"] - zero) / (one - zero or 1) for run in experiment.runs]
            )
    rows = [
        {"agent": label, "runs": sum(map(len, scores))} | _estimate("iqm", *scores)
        for label, scores in strata.items()
        if len(scores) == len(by_env) > 1
    ]
    return sorted(rows, key=lambda row: -row["iqm"])


def _estimate(name: str, *strata: Any) -> dict[str, float | None]:
    """With one run to a stratum there is nothing to redraw, and so no interval."""
    centre, low, high = map(float, bootstrap(*strata))
    known = any(len(stratum) > 1 for stratum in strata)
    return {name: centre, f"{name}_low": low if known else None, f"{name}_high": high if known else None}
