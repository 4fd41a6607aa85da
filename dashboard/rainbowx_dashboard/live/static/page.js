// Polls the server and draws the page.
import { drawActors } from "./actors.js";
import { makeCharts } from "./charts.js";
import { $, element, show } from "./dom.js";
import { drawEpisode, verdict } from "./ending.js";
import { duration, format } from "./format.js";
import { drawPipeline } from "./pipeline.js";
import { drawRuns, isBad, listenToRuns, paint, pill, status } from "./runs.js";

const PATIENCE = 10_000; // milliseconds that the server may take

// What the user has chosen to look at.
const view = { selectedId: null, pointedId: NaN, hidden: new Set(), zooms: {} };
const histories = new Map();
const fetchedAt = new Map(); // the run's own time at its last history
let board = { runs: [], notes: [] };
let farewell = null;
let failures = 0;

const get = async (path) => (await fetch(path, { signal: AbortSignal.timeout(PATIENCE) })).json();

function drawHeader(run) {
  const row = run.metrics;
  document.title = `${run.name} · ${status(run)} · rainbowx`;
  show($("name"), [run.name], true);
  show($("about"), [`${run.agent} on ${run.env}${run.device ? ` · ${run.device}` : ""}`], true);
  show($("condition"), [pill(run)], true);
  $("progress").value = run.condition === "finished" ? 1 : row.progress ?? 0;
  $("progress").hidden = !("progress" in row);
  const left = run.condition === "running" && "remaining_seconds" in row ? ` · ${duration(row.remaining_seconds)} left` : "";
  show($("progress-text"), [`${format(row.env_steps)} steps · ${duration(row.wall_seconds)}${left}`]);
}

function draw() {
  const cutOff = farewell || failures > 1;
  const runs = board.runs.map((run) =>
    (cutOff && ["running", "finishing", "silent"].includes(run.condition) ? { ...run, condition: "unreachable" } : run));
  show($("notes"), board.notes.map((note) => element("li", "", `Not shown: ${note}`)));
  const run = runs.find((run) => run.id === view.selectedId) ?? runs.find((run) => run.condition === "running") ?? runs[0];
  $("main").hidden = !run;
  if (!run) return;
  Object.assign(view, { selected: run, selectedId: run.id });
  const live = run.condition === "running";

  paint(runs);
  drawHeader(run);
  drawRuns(runs, view);
  $("overview").classList.toggle("bad", isBad(run));
  show($("troubles"), live ? run.troubles.map((text) => element("li", "", text)) : [], true);
  show($("advice"), verdict(run), true);
  show($("events"), run.events.toReversed().map((event) => element("li", { class: event.kind, "data-key": `${run.id} ${event.time}` },
    element("time", "", duration(event.wall_seconds)), element("span", "", event.text))));
  drawPipeline(metrics, run, live);
  drawEpisode(run, farewell?.gif);
  drawActors(run, live);
  $("reset").hidden = !Object.keys(view.zooms).length;
  drawCharts(runs, histories);
}

async function refresh() {
  const fresh = await get("api/runs");
  // A long history changes slowly, so it is fetched less often.
  const stale = fresh.runs.filter((run) => {
    const age = run.time - (fetchedAt.get(run.id) ?? 0);
    return Math.abs(age) > (run.condition === "running" ? Math.min(30, run.metrics.wall_seconds / 200) : 0);
  });
  const fetched = await Promise.all(stale.map((run) => get(`api/runs/${run.id}/history`)));
  if (farewell) return;
  board = fresh;
  stale.forEach((run, index) => {
    histories.set(run.id, fetched[index]);
    fetchedAt.set(run.id, run.time);
  });
}

async function poll() {
  if (!document.hidden) {
    failures = await refresh().then(() => 0, () => failures + 1);
    draw();
  }
  if (!farewell) setTimeout(poll, 1000);
}

/** A run's own server goes with it, and answers this as it does. A later server at this address gets a new page. */
async function awaitFarewell() {
  while (!farewell) {
    try {
      const response = await fetch("api/farewell");
      if (response.status !== 204) board = farewell = await response.json();
    } catch {
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
  if (farewell.history) histories.set(board.runs[0].id, farewell.history);
  draw();
  setInterval(() => document.hidden || get("api/metrics").then(() => location.reload(), () => {}), 3000);
}

const metrics = await get("api/metrics");
const drawCharts = makeCharts($("charts"), metrics, $("episode"), view, draw);
listenToRuns(view, draw);
$("filter").oninput = draw;
$("reset").onclick = () => {
  view.zooms = {};
  draw();
};
awaitFarewell();
poll();
