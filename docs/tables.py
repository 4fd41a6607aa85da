"""Writes what follows from the code: the tables of settings and metrics, and the Grafana dashboard.

With --check it writes nothing, and fails if any of them is out of date.
"""

import json
import re
import sys
from pathlib import Path

from rainbowx_core.metrics import METRICS
from rainbowx_core.presets import AGENTS, DEFAULT_STEPS, PRESETS
from rainbowx_core.settings import KEYS

ROOT = Path(__file__).parent.parent
PANELS = {
    "Return": ["eval_return", "train_return"],
    "Acting": ["env_steps_per_second", "inserts_per_second"],
    "Samples": ["samples_per_second"],
    "Time spent working": ["actors_busy", "replay_busy", "learner_busy", "gpu_busy"],
    "Samples per insert": ["ratio", "target_ratio"],
    "Policy lag": ["policy_lag"],
    "Replay fill": ["replay_fill"],
    "Memory": ["memory_bytes", "gpu_memory_bytes", "replay_bytes"],
    "Loss": ["loss"],
    "Actors": ["actors"],
    "Faults": ["restarts", "dropped_messages"],
}


def table(header, rows):
    return "".join("| " + " | ".join(row) + " |\n" for row in [header, ["---"] * len(header), *rows])


def shown(value):
    return "" if value is None or str(value) == "PydanticUndefined" else f"`{json.dumps(value)}`"


def settings():
    return table(
        ["Key", "Default", "Meaning"],
        [[f"`{key}`", shown(field.default), field.description] for key, field in KEYS.items()],
    )


def presets():
    keys = [key for key in KEYS if any(key in preset for preset in PRESETS.values())]
    rows = [[f"`{key}`", *(shown(preset.get(key, KEYS[key].default)) for preset in PRESETS.values())] for key in keys]
    rows.append(["`run.steps`, with no limit given", *(f"{DEFAULT_STEPS[name]:,}" for name in PRESETS)])
    return table(["Key", *(f"`{name}`" for name in PRESETS)], rows)


def agents():
    keys = list(AGENTS["c51"])
    marks = {True: "✓", False: "", "auto": "", None: "preset's"}

    def cell(agent, key):
        if key == "agent.distribution" and not agent["agent.distributional"]:
            return ""
        value = agent.get(key)
        return str(value) if type(value) is int else marks.get(value, value)

    rows = [[f"`{name}`", *(cell(agent, key) for key in keys)] for name, agent in AGENTS.items()]
    return table(["`--agent`", *(f"`{key.removeprefix('agent.')}`" for key in keys)], rows)


def metrics():
    rows = [[f"`{m.name}`", m.unit + (", in total" if m.total else ""), m.meaning] for m in METRICS.values()]
    return table(["Name", "Unit", "Meaning"], rows)


def grafana():
    queries = {
        title: [(METRICS[name].prometheus, METRICS[name].label) for name in names] for title, names in PANELS.items()
    }
    panels = [
        {
            "id": number + 1,
            "type": "timeseries",
            "title": title,
            "description": " ".join(METRICS[name].meaning for name in PANELS.get(title, [])),
            "gridPos": {"x": number % 3 * 8, "y": number // 3 * 8, "w": 8, "h": 8},
            "fieldConfig": {
                "defaults": {
                    "unit": {"share": "percentunit", "bytes": "decbytes"}.get(
                        METRICS[PANELS.get(title, ["actors"])[0]].unit, "short"
                    )
                }
            },
            "targets": [
                {"refId": "ABCD"[i], "expr": name, "legendFormat": "{{run}} " + label}
                for i, (name, label) in enumerate(targets)
            ],
        }
        for number, (title, targets) in enumerate(
            ({"Bottleneck": [("rainbowx_bottleneck", "{{part}}")]} | queries).items()
        )
    ]
    board = {
        "uid": "rainbowx",
        "title": "rainbowx",
        "schemaVersion": 39,
        "refresh": "5s",
        "time": {"from": "now-1h", "to": "now"},
    }
    return json.dumps(board | {"panels": panels}, indent=1) + "\n"


def with_tables(text):
    makers = {maker.__name__: maker for maker in (settings, presets, agents, metrics)}
    return re.sub(
        r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)",
        lambda m: f"{m[1]}\n{makers[m[2]]()}\n{m[3]}",
        text,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    wanted = {page: with_tables(page.read_text("utf-8")) for page in (ROOT / "docs").glob("*.md")}
    wanted[ROOT / "deploy/monitoring/grafana/dashboards/rainbowx.json"] = grafana()
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text("utf-8") != text]
    if "--check" in sys.argv and stale:
        sys.exit(f"Out of date; run docs/tables.py: {', '.join(path.name for path in stale)}")
    for path in stale:
        path.write_text(wanted[path], "utf-8")
