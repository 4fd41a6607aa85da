"""What the terminal shows."""

import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rainbowx_core.metrics import METRICS
from rainbowx_core.sink import Row, Sink
from rainbowx_core.user_metrics import EVALUATION, TRAINING, of_kind

LOG_SECONDS = 5  # between lines, where the output is not a terminal
SHOWN_NAMES = 3  # of the user's
_SHOWN = (
    "env_steps_per_second",
    "samples_per_second",
    "replay_fill",
    "ratio",
    "policy_lag",
    "train_return",
    "eval_return",
)


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    if unit == "share":
        return f"{value:.0%}"
    if unit == "s":
        return str(timedelta(seconds=round(value)))
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size * 0.9995 and unit != "reward":
            return f"{value / size:.3g}{suffix}"
    return f"{value:,.0f}" if abs(value) >= 999 else f"{value:.3g}"


def status_text(row: dict[str, Any]) -> str:
    parts = [f"{number(row['wall_seconds'], 's')} {number(row['env_steps']):>5} steps"]
    if "frames" in row:
        parts[0] += f" ({number(row['frames'])} frames)"
    if "progress" in row:
        parts[0] += f" {number(row['progress'], 'share'):>3}"
    parts += [f"{METRICS[name].label} {number(row.get(name), METRICS[name].unit):>4}" for name in _SHOWN]
    training, evaluation = of_kind(row, TRAINING), of_kind(row, EVALUATION)
    for name in list(training | evaluation)[:SHOWN_NAMES]:
        scored = f" (eval {number(evaluation[name])})" if name in evaluation else ""
        parts.append(f"{_printable(name)[:24]} {number(training.get(name))}{scored}")
    return " | ".join(parts)


def _printable(name: str) -> str:
    """So that it cannot steer the terminal."""
    return name if name.isprintable() else repr(name)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit."""
        self.quiet = True


class StatusLine(Sink):
    """One line that is redrawn in a terminal, and repeated now and then in a log or a notebook."""

    name = "the status line"

    def __init__(self, quiet: bool = False) -> None:
        self.console = _Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self.live = Live(console=self.console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        self.log_at = time.monotonic() + LOG_SECONDS
        self.row: dict[str, Any] = {}
        if self.console.is_terminal:
            self.live.start()

    def metrics(self, row: Row) -> None:
        self.row = row
        if self.live.is_started:
            with suppress(OSError):
                self.live.update(Text(status_text(row)), refresh=True)
        elif time.monotonic() >= self.log_at:
            self.log_at = time.monotonic() + LOG_SECONDS
            self.note(status_text(row))

    def event(self, row: Row) -> None:
        if row["kind"] in ("notice", "restart", "warning"):
            self.note(row["text"])

    def note(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal must not stop the run from saving
            self.console.print(text, soft_wrap=True)

    def conclude(self, summary: dict[str, Any], folder: Path) -> None:
        if not self.live.is_started:
            self.note(status_text(self.row))
        self.close()
        reasons = {
            "until_return": "Reached the return",
            "interrupted": "Stopped and saved",
            "callback": "Stopped by a callback and saved",
        }
        best = (
            "" if summary["best_return"] is None else f" Best evaluation: {number(summary['best_return'], 'reward')}."
        )
        lost = f" {summary['lost_updates']:,} updates were undone by restarts." if summary["lost_updates"] else ""
        self.note(
            f"{reasons.get(summary['stop_reason'], 'Reached the limit')} after {summary['env_steps']:,} steps "
            f"and {summary['wall_seconds']:.1f} s on {summary['device']}.{best}{lost} The run is in {folder}"
        )

    def close(self) -> None:
        with suppress(OSError):
            self.live.stop()


def describe_score(score: dict[str, Any]) -> str:
    lines = [f"Mean return {score['mean_return']:.6g} over {score['episodes']} episode{'s' * (score['episodes'] > 1)}"]
    if score["confidence_interval"]:
        lines[0] += " (95% interval {:.6g} to {:.6g})".format(*score["confidence_interval"])
    if score["human_normalised"] is not None:
        lines.append(
            f"Human-normalised: {score['human_normalised']:.1%} (random and human scores from DeepMind's DQN Zoo)"
        )
    if score["cut_short"]:
        lines.append(f"{score['cut_short']} of them did not end, and were cut at eval.max_episode_steps")
    if score["info"]:
        lines.append("Info: " + ", ".join(f"{_printable(name)} {value:.6g}" for name, value in score["info"].items()))
    lines.append(f"Weights: {score['weights']}, from step {score['env_steps']:,}")
    lines.append("Protocol: " + ", ".join(f"{name} {value}" for name, value in score["protocol"].items()))
    return "\n".join(lines)
