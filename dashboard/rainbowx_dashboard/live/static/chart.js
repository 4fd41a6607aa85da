// One chart. With one run each metric has a colour; with several, each run does.
import { dot, element, show } from "./dom.js";
import { format } from "./format.js";

const DASHES = [[], [5, 4], [2, 3]];
const REACH = 6; // pixels beyond a line's ends at which it is still read
const TIME_STEPS = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400, 43200, 86400, 172800, 604800, 2592000];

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

/** The value of the point nearest to `x`, if the line gets within `reach` of it. */
function valueAt([xs, ys], x, reach) {
  if (!(x >= xs[0] - reach && x <= xs.at(-1) + reach)) return null;
  const before = Math.max(0, xs.findLastIndex((at) => at <= x));
  return ys[xs[before + 1] - x < x - xs[before] ? before + 1 : before];
}

export class Chart {
  constructor(metrics, title, names, view, redraw) {
    Object.assign(this, { metrics, names, view, redraw, unit: metrics[names[0]].unit });
    this.ofTask = ["reward", "own"].includes(this.unit); // its scale is the environment's
    this.axis = this.ofTask ? "env_steps" : "wall_seconds";
    this.toggle = element("button", { class: "axis", title: "Switch between steps and time" });
    this.toggle.onclick = () => {
      this.axis = this.axis === "env_steps" ? "wall_seconds" : "env_steps";
      redraw();
    };
    this.subtitle = element("span", "muted");
    this.legend = element("div", "legend");
    this.readout = element("ol", "readout");
    this.canvas = element("div");
    const heading = element("h3", "", title, this.subtitle, this.toggle);
    heading.title = names.map((name) => `${metrics[name].label}: ${metrics[name].meaning}`).join("\n");
    this.card = element("section", { class: "card chart", "aria-label": title }, heading, this.legend, this.canvas, this.readout);
    this.height = names.includes("train_return") ? 240 : 140;
    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.canvas);
  }

  size() {
    return { width: this.canvas.clientWidth, height: this.height };
  }

  findLines(runs, histories) {
    const { selected, hidden, pointedId } = this.view;
    const shown = runs.filter((run) => !hidden.has(run.id) && (!this.ofTask || run.env === selected.env));
    const marked = shown.find((run) => run.id === pointedId) ?? selected;
    return shown.toSorted((a, b) => (a === marked) - (b === marked)).flatMap((run) => {
      const history = histories.get(run.id) ?? {};
      return this.names.flatMap((name, n) => (history[name] && (!n || run === selected) ? [{
        run,
        name,
        colour: this.several ? run.colour : n,
        dash: this.several ? DASHES[n] : name === "target_ratio" ? DASHES[1] : [],
        faint: this.several && run !== marked,
        data: points(history[this.axis], history[name]),
      }] : []));
    });
  }

  draw(runs, histories) {
    this.several = runs.length > 1;
    this.lines = this.findLines(runs, histories);
    const repeats = !this.several && this.names[0] === "train_return";
    this.card.hidden = repeats || (!this.lines.length && this.names[0] === "gpu_busy");
    const unit = ["updates", "steps", "messages", "cores"].includes(this.unit) ? this.unit : "";
    show(this.subtitle, [this.several && this.ofTask ? this.view.selected.env : unit]);
    show(this.toggle, [this.axis === "env_steps" ? "by steps" : "by time"], true);
    const data = this.lines.length ? uPlot.join(this.lines.map((line) => line.data)) : [[]];
    const styles = this.lines.map(({ name, colour, faint }) => [name, colour, faint]);
    const shape = JSON.stringify([theme("--line"), this.axis, styles]);
    if (shape !== this.shape) {
      this.shape = shape;
      this.plot?.destroy();
      this.plot = new uPlot(this.options(), data, this.canvas);
    } else {
      this.plot.setData(data);
    }
    this.describe(this.plot);
  }

  /** The legend has the selected run, and the readout every run at the pointer. */
  describe(plot) {
    const x = plot.cursor.left >= 0 && this.lines.length ? plot.posToVal(plot.cursor.left, "x") : null;
    const reach = plot.posToVal(REACH, "x") - plot.posToVal(0, "x");
    const read = this.lines.map((line) => ({ ...line, value: x == null ? line.data[1].at(-1) : valueAt(line.data, x, reach) }));
    const entry = (tag, label, { colour, dash, value }) =>
      element(tag, "", dot(colour, dash.length > 0), `${label} `, element("b", "", format(value, this.unit)));

    const items = read.filter((line) => line.run === this.view.selected)
      .map((line) => entry("span", line.name === "train_return" ? "training" : this.metrics[line.name].label, line));
    if (x != null) items.push(element("span", "", `at ${format(x, this.axis === "wall_seconds" ? "s" : "")}`));
    show(this.legend, items.length ? items : [this.lines.length ? "" : "No data"]);
    const ranked = read.filter((line) => line.name === this.names[0]).sort((a, b) => (b.value ?? -Infinity) - (a.value ?? -Infinity));
    show(this.readout, this.several && x != null ? ranked.map((line) => entry("li", line.run.name, line)) : []);
  }

  zoom(plot) {
    const { left, width } = plot.select;
    if (width < REACH) return;
    this.view.zooms[this.axis] = [left, left + width].map((place) => plot.posToVal(place, "x"));
    plot.setSelect({ width: 0, height: 0 }, false);
    this.redraw();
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
      if (this.unit === "share" || low == null) return [0, 1];
      return this.ofTask ? uPlot.rangeNum(low, high, 0.1, true) : [0, high * 1.1 || 1];
    };
    const timed = this.axis === "wall_seconds";
    const unzoom = () => () => {
      this.view.zooms = {};
      this.redraw();
    };
    return {
      ...this.size(),
      padding: [10, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false }, bind: { dblclick: unzoom } },
      scales: { x: { time: false, range: (plot) => this.view.zooms[this.axis] ?? [0, plot.data[0].at(-1) || 1] }, y: { range } },
      axes: [
        { ...axis(timed ? "s" : ""), size: 24, space: 70, grid: { show: false }, ...(timed && { incrs: TIME_STEPS }) },
        { ...axis(this.unit), size: 54, space: 26 },
      ],
      series: [{}, ...this.lines.map(({ name, colour, dash, faint }) => {
        const stroke = theme(`--colour-${colour}`);
        return {
          stroke, dash, spanGaps: true, alpha: faint ? 0.6 : 1, width: faint ? 1.25 : this.several ? 2.5 : 1.75,
          points: { show: name.startsWith("eval"), size: faint ? 3 : 4, width: 0, fill: stroke },
          fill: this.lines.length === 1 && !this.ofTask ? `${stroke}1c` : undefined,
        };
      })],
      hooks: { setCursor: [(plot) => this.describe(plot)], setSelect: [(plot) => this.zoom(plot)] },
    };
  }
}
