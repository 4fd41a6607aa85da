"""Groups runs into experiments, and scores those."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from rainbowx_core.finding import Found
from rainbowx_core.intervals import bootstrap, margin
from rainbowx_core.run_folder import RunFolder, read_labels, read_records
from rainbowx_core.user_metrics import TRAINING, Means, prefixed
from rainbowx_dashboard.choices import Choices, differences
from rainbowx_dashboard.live.views import read_state
from rainbowx_dashboard.reports.published import human_normalised, published

# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = (
    *("run.seed", "run.callbacks", "checkpoint.", "eval."),
    *("actor.count", "actor.stall", "actor.device", "learner.device", "learner.threads"),
)
_TELLING = ("eval.env", "eval.kwargs")  # but not if they differ in one of these


@dataclass(frozen=True)
class Scored:
    """One run."""

    name: str
    evaluations: list[dict[str, Any]]
    unfinished: str  # how it stands, unless it reached a limit
    unscored_end: str  # if its last weights were never evaluated

    @classmethod
    def read(cls, name: str, folder: RunFolder) -> Scored | None:
        if not (evaluations := read_records(folder.evaluations)):
            return None
        last, trained, state = evaluations[-1], folder.last_metrics(), read_state(folder)
        steps, phase = trained.get("env_steps", last["env_steps"]), state.phase if state else "running"
        how = phase if phase in ("stopped", "failed") else "not ended"
        is_behind = not last["confirmed"] and last["updates"] < trained.get("updates", 0)
        # A callback's stop is a limit of the user's own.
        finished = phase == "finished" or (state is not None and state.stop_reason == "callback")
        return cls(
            name,
            evaluations,
            "" if finished else f"{name} ({how} at step {steps:,})",
            f"{name} (step {last['env_steps']:,} of {steps:,})" if is_behind else "",
        )


@dataclass
class Experiment:
    choices: Choices
    members: list[Scored]
    label: str = ""

    @property
    def counted(self) -> list[Scored]:
        """Unfinished runs count only where none has finished."""
        return [run for run in self.members if not run.unfinished] or self.members

    @property
    def unfinished(self) -> bool:
        return all(run.unfinished for run in self.members)

    @property
    def runs(self) -> list[list[dict[str, Any]]]:
        return [run.evaluations for run in self.counted]

    def curves(self, axis: str, points: int = 100) -> tuple[np.ndarray, np.ndarray]:
        """Positions, and [runs, points] returns at those. A run that finished sooner keeps its last return."""
        start, ends = max(run[0][axis] for run in self.runs), [run[-1][axis] for run in self.runs]
        end = min(ends) if self.unfinished else max(ends)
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
            "environment": self.choices.values["env.id"],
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
            "best_evaluation": max(row["mean_return"] for run in self.runs for row in run),
            "human_normalised": human_normalised(protocol.get("game", ""), mean),
            **{f"published_{name}": known.get(name) for name in ("random", "human", "dqn", "rainbow")},
            **prefixed(info.means(), TRAINING),
            "run_names": ", ".join(run.name for run in self.counted),
            "unfinished": ", ".join(run.unfinished for run in self.counted if run.unfinished),
            "left_out": "" if self.unfinished else ", ".join(run.unfinished for run in self.members if run.unfinished),
            "not_final": ", ".join(run.unscored_end for run in self.counted if run.unscored_end),
            "protocol": json.dumps(protocol),
        }


def group_experiments(found: Found) -> tuple[dict[str, list[Experiment]], list[str]]:
    """By environment. Also the runs that have no evaluation."""
    groups: dict[str, Experiment] = {}
    unscored, labels = [], cache(read_labels)
    for path, (name, folder) in found.runs.items():
        if not (run := Scored.read(name, folder)):
            unscored.append(name)
            continue
        choices, label = Choices.read(folder), labels(path.parent).get(path.name, "")
        values = {
            key: value for key, value in choices.values.items() if key in _TELLING or not key.startswith(_INCIDENTAL)
        }
        key = json.dumps([label, values], sort_keys=True)
        label = label or values["agent.name"]
        groups.setdefault(key, Experiment(replace(choices, values=values), [], label)).members.append(run)
    by_env, namesakes = defaultdict(list), defaultdict(list)
    for experiment in groups.values():
        by_env[experiment.choices.values["env.id"]].append(experiment)
        namesakes[experiment.choices.values["env.id"], experiment.label].append(experiment)
    for same in namesakes.values():  # each is named by its study or agent, and by how it differs from its namesakes
        for experiment, own in zip(same, differences([each.choices for each in same]), strict=True):
            experiment.label = " ".join([experiment.label, *(f"{key}={value}" for key, value in own.items())])
    return by_env, unscored


def across_environments(by_env: dict[str, list[Experiment]]) -> list[dict[str, Any]]:
    """The normalised final returns of each agent that has finished on every environment, if there are several."""
    strata = defaultdict(list)
    for experiments in by_env.values():
        seen = [row["mean_return"] for experiment in experiments for run in experiment.runs for row in run]
        known = published(experiments[0].runs[0][-1]["protocol"].get("game", ""))
        zero, one = known.get("random", min(seen)), known.get("human", max(seen))
        for experiment in (each for each in experiments if not each.unfinished):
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
