// Which charts there are.
import { Chart } from "./chart.js";
import { element } from "./dom.js";

// Titles and metrics. With several runs, all show the first metric and the selected one shows the rest.
const GROUPS = {
  Learning: [
    ["Return", ["eval_return", "train_return"]],
    ["Training return", ["train_return"]],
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
export function makeCharts(parent, metrics, episode, view, redraw) {
  const own = element("div", "grid");
  const ownHeading = element("h2", "", "Your metrics");
  const charts = Object.entries(GROUPS).flatMap(([title, specs], index) => {
    const group = specs.map((spec) => new Chart(metrics, ...spec, view, redraw));
    parent.append(element("h2", "", title), element("div", "grid", ...group.map((chart) => chart.card), ...(index ? [] : [episode])));
    if (!index) parent.append(ownHeading, own);
    return group;
  });
  return (runs, histories) => {
    for (const name of new Set([...histories.values()].flatMap(Object.keys))) {
      const found = !charts.some((chart) => chart.names.includes(name)) && ownChart(name);
      if (!found) continue;
      charts.push(new Chart(found[1], found[0], Object.keys(found[1]), view, redraw));
      own.append(charts.at(-1).card);
    }
    ownHeading.hidden = own.hidden = !own.children.length;
    charts.forEach((chart) => chart.draw(runs, histories));
  };
}
