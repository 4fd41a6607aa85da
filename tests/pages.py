"""Run folders with chosen contents, and ways to read a page."""

import json
import time
from pathlib import Path

import msgspec

from rainbowx.prepare.asked import validate
from rainbowx_core.run_folder import FORMAT, Manifest, RunFolder
from rainbowx_core.spec import Leaf, Spec
from rainbowx_dashboard.live.views import State

HOSTILE = '<img src=x onerror="document.title=1">"\\'
_SPEC = Spec((Leaf((), "vector", "float32", (4,)),), 2)
_REASONS = {"finished": "steps", "stopped": "interrupted", "failed": "error", "running": None}

# The lowest contrast of any text with what is behind it, by WCAG 2. A canvas resolves and blends the colours.
_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colour, alpha = 1) => {
    Object.assign(pen, { fillStyle: colour, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.data?.trim() && child instanceof Text);
  const nodes = [...document.querySelectorAll("body *")].filter((node) => node.checkVisibility() && hasText(node));
  return Math.min(...nodes.map((node) => {
    const styles = [];
    for (let each = node; each; each = each.parentElement) styles.unshift(getComputedStyle(each));
    paint("white");
    const behind = styles.map((style) => paint(style.backgroundColor)).at(-1);
    const ink = paint(styles.at(-1).color, styles.reduce((alpha, style) => alpha * style.opacity, 1));
    return Math.max(ink / behind, behind / ink);
  }));
}"""


def lowest_contrast(page):
    return page.evaluate(_CONTRAST)


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def made_up_run(path, scores, asked=None, phase="finished", fitted=None, metrics=None, **state):
    """`scores` are evaluations, by the step of their weights. Each arrives 500 steps later, at 100 steps a second."""
    asked, fitted = {"env.id": "A", "run.steps": 9000} | (asked or {}), fitted or {}
    folder, settings = RunFolder(Path(path)), validate(asked | fitted)
    folder.claim()
    folder.write_start(settings, Manifest(FORMAT, str(path), _SPEC, [], asked, fitted, None))
    for step, score in scores.items():
        when = {"env_steps": step, "updates": step, "wall_seconds": step / 100 + 5}
        facts = {"mean_return": score, "returns": [score], "confirmed": False, "protocol": {}}
        folder.append(folder.evaluations, when | facts)
        row = when | {"env_steps": step + 500, "eval_return": score, "best_return": max(scores.values())}
        folder.append(folder.metrics, row := row | {"bottleneck": "learner"} | (metrics or {}))
    about = {"name": "", "env": settings.env.id, "agent": settings.agent.name, "advice": "", "time": time.time()}
    about |= {"phase": phase, "stop_reason": _REASONS[phase], "metrics": row, "roles": [], "events": [], "clip": None}
    folder.state.write_bytes(msgspec.json.encode(State(**about | state)))
    return folder


def change_state(folder, **changes):
    partial = folder.state.with_suffix(".new")
    partial.write_text(json.dumps(json.loads(folder.state.read_text()) | {"time": time.time()} | changes))
    partial.replace(folder.state)
