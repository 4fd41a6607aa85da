// The charts. With one run each metric has a colour; with several, each run does.
import { dot, element, format } from "./format.js";

export const COLOURS = ["#4f7cf5", "#f0a81e", "#1fb58a", "#f0566c", "#a06cf0", "#22b3d6", "#d9733a", "#8a94ab"];
const DASHES = [[], [5, 4], [2, 3]];
const TIME_STEPS = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400, 43200, 86400, 172800, 604800, 2592000];

// Title, metrics, and the metric on the x axis if it is not time.
const GROUPS = {
  Learning: [
    ["Return against steps", ["eval_return", "train_return"], "env_steps"],
    ["Return against time", ["eval_return", "train_return"]],
  ],
  Throughput: [
    ["Acting", ["env_steps_per_second", "inserts_per_second", "frames_per_second"]],
    ["Samples", ["samples_per_second"]],
    ["Updates", ["updates_per_second"]],
    ["Samples per insert", ["ratio", "target_ratio"]],
  ],
  Waiting: [
    ["Time spent working", ["learner_busy", "actors_busy", "replay_busy"]],
    ["Policy lag", ["policy_lag"]],
    ["Queue depths", ["block_queue", "request_queue", "reply_queue"]],
  ],
  Replay: [
    ["Fill", ["replay_fill"]],
    ["Replay memory", ["replay_bytes", "cache_bytes"]],
    ["Sample age", ["sample_age"]],
    ["Priorities", ["priority_mean"]],
  ],
  Network: [
    ["Loss", ["loss"]],
    ["Q-values", ["q_mean"]],
    ["Noise scale", ["noise_scale"]],
  ],
  Machines: [
    ["Processor", ["cpu_cores"]],
    ["Memory", ["memory_bytes", "gpu_memory_bytes"]],
    ["GPU", ["gpu_busy"]],
  ],
};

const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

/** Points with a rising x. Where x stands still or goes back, as after a resume, the later point wins. */
function points(xs, ys) {
  const kept = [[], []];
  xs.forEach((x, i) => {
    if (ys[i] == null) return;
    while (kept[0].at(-1) >= x) kept.forEach((column) => column.pop());
    kept[0].push(x);
    kept[1].push(ys[i]);
  });
  return kept;
}

class Chart {
  constructor(metrics, title, names, axis = "wall_seconds") {
    Object.assign(this, { metrics, names, axis, unit: metrics[names[0]].unit });
    this.legend = element("div", "legend");
    this.canvas = element("div");
    const unit = ["updates", "steps", "messages", "cores"].includes(this.unit) ? this.unit : "";
    this.card = element("section", "card chart", element("h3", "", title, element("span", "muted", unit)), this.legend, this.canvas);
    this.card.title = names.map((name) => `${metrics[name].label}: ${metrics[name].meaning}`).join("\n");
    this.height = this.unit === "reward" && names.length > 1 ? 200 : 140;
    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.canvas);
  }

  size() {
    return { width: this.canvas.clientWidth, height: this.height };
  }

  draw(runs, histories, selected) {
    const several = runs.length > 1;
    this.lines = runs.flatMap((run, r) => {
      const history = histories.get(run.id) ?? {};
      return this.names.flatMap((name, n) => history[name] ? [{
        name,
        listed: run === selected,
        colour: COLOURS[(several ? r : n) % COLOURS.length],
        dash: several ? DASHES[n] : name === "target_ratio" ? DASHES[1] : [],
        data: points(history[this.axis], history[name]),
      }] : []);
    });
    this.card.hidden = !this.lines.length && this.names[0] === "gpu_busy";
    const data = this.lines.length ? uPlot.join(this.lines.map((line) => line.data)) : [[]];
    const shape = JSON.stringify([theme("--line"), this.lines.map((line) => [line.name, line.colour])]);
    if (shape !== this.shape) {
      this.shape = shape;
      this.plot?.destroy();
      this.plot = new uPlot(this.options(), data, this.canvas);
    } else if (this.plot.cursor.idx == null) {
      this.plot.setData(data); // not under the pointer, where someone may be reading or zooming
    }
    this.describe(this.plot);
  }

  describe(plot) {
    const x = plot.data[0][plot.cursor.idx];
    const items = this.lines.filter((line) => line.listed).map(({ name, colour, dash, data: [xs, ys] }) => {
      const value = x == null ? ys.at(-1) : ys[xs.findLastIndex((at) => at <= x)];
      const label = name === "train_return" ? "training" : this.metrics[name].label;
      const mark = dot(colour);
      mark.classList.toggle("dashed", dash.length > 0);
      return element("span", "", mark, `${label} `, element("b", "", format(value, this.unit)));
    });
    if (x != null) items.push(element("span", "", `at ${format(x, this.metrics[this.axis].unit)}`));
    this.legend.replaceChildren(...(items.length ? items : ["No data"]));
  }

  options() {
    const axis = (unit) => ({
      stroke: theme("--muted"),
      font: "11px Inter, system-ui, sans-serif",
      grid: { stroke: theme("--line"), width: 1 },
      ticks: { show: false },
      values: (_, ticks) => ticks.map((tick) => format(tick, unit)),
    });
    const range = (_, low, high) => {
      if (this.unit === "share") return [0, 1];
      return ["reward", "own"].includes(this.unit) ? uPlot.rangeNum(low, high, 0.1, true) : [0, high * 1.1 || 1];
    };
    const timed = this.axis === "wall_seconds";
    return {
      ...this.size(),
      padding: [10, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false },
      scales: { x: { time: false }, y: { range } },
      axes: [
        { ...axis(timed ? "s" : ""), size: 24, space: 70, grid: { show: false }, ...(timed && { incrs: TIME_STEPS }) },
        { ...axis(this.unit), size: 54, space: 26 },
      ],
      series: [{}, ...this.lines.map(({ colour, dash }) => ({
        stroke: colour, dash, width: 1.75, spanGaps: true, points: { show: false },
        fill: this.lines.length === 1 && !["reward", "own"].includes(this.unit) ? `${colour}1c` : undefined,
      }))],
      hooks: { setCursor: [(plot) => this.describe(plot)] },
    };
  }
}

// The user's own metrics, by the prefix of their names: a label, and a meaning.
const OWN = {
  "eval_info/": ["eval", "Mean over the latest evaluation, of the info at an episode's end."],
  "info/": ["training", "Mean over the last 100 training episodes, of the info at their end."],
  "loss/": ["loss", "From your loss, for a recent batch."],
};

/** The chart for one of the user's metrics, as its title and its metrics. Training and evaluation share one. */
function ownChart(name) {
  const prefix = Object.keys(OWN).find((prefix) => name.startsWith(prefix));
  if (!prefix) return null;
  const title = name.slice(prefix.length);
  const prefixes = prefix === "loss/" ? [prefix] : ["eval_info/", "info/"];
  const metrics = prefixes.map((each) => [each + title, { label: OWN[each][0], meaning: OWN[each][1], unit: "own" }]);
  return [title, Object.fromEntries(metrics)];
}

/** Builds the charts under `parent`, with `episode` beside the first ones, and returns the function that draws them. */
export function makeCharts(parent, metrics, episode) {
  const own = element("div", "grid");
  const ownHeading = element("h2", "", "Your metrics");
  const charts = Object.entries(GROUPS).flatMap(([title, specs], index) => {
    const group = specs.map((spec) => new Chart(metrics, ...spec));
    parent.append(element("h2", "", title), element("div", "grid", ...group.map((chart) => chart.card), ...(index ? [] : [episode])));
    if (!index) parent.append(ownHeading, own);
    return group;
  });
  return (runs, histories, selected) => {
    for (const name of new Set([...histories.values()].flatMap(Object.keys))) {
      const found = !charts.some((chart) => chart.names.includes(name)) && ownChart(name);
      if (!found) continue;
      charts.push(new Chart({ ...metrics, ...found[1] }, found[0], Object.keys(found[1]), "env_steps"));
      own.append(charts.at(-1).card);
    }
    ownHeading.hidden = own.hidden = !own.children.length;
    charts.forEach((chart) => chart.draw(runs, histories, selected));
  };
}
