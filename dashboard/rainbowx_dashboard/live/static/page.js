// Polls the server and draws the page.
import { drawActors } from "./actors.js";
import { COLOURS, makeCharts } from "./charts.js";
import { dot, duration, element, format } from "./format.js";
import { drawPipeline } from "./pipeline.js";

const $ = (id) => document.getElementById(id);
const get = async (path) => (await fetch(path, { signal: AbortSignal.timeout(5000) })).json();
const REASONS = { steps: "it reached its step limit", minutes: "it reached its time limit", until_return: "it reached the return" };

const metrics = await get("api/metrics");
const drawCharts = makeCharts($("charts"), metrics, $("episode"));
const histories = new Map();
const fetchedAt = new Map(); // the run's own time at its last history
let runs = [];
let selectedId = null;
let lastAnswer = Date.now();

function verdict(run, condition) {
  switch (condition) {
    case "running": return run.advice;
    case "finishing": return "The run is saving, and playing its last evaluation.";
    case "finished": return `The run has finished: ${REASONS[run.stop_reason]}.`;
    case "stopped": return `The run was stopped${run.stop_reason === "callback" ? " by a callback" : ""} and saved. Continue it with rainbowx resume.`;
    case "failed": return `The run failed. ${run.events.findLast((event) => event.kind === "failure")?.text ?? ""}`;
    case "dead": return `The run is dead: it has been silent for ${duration(run.silence)} without ending. Continue it with rainbowx resume.`;
    default: return "The server no longer answers: the run has ended or died. Open its folder with rainbowx dashboard.";
  }
}

function drawEpisode(run, live) {
  $("clip").hidden = !run.clip;
  $("no-clip").textContent = run.clip ? "" : live ? "An episode plays here after an evaluation, if the environment can be rendered." : "No episode was filmed.";
  $("clip-caption").textContent = run.clip ? `Return ${format(run.clip.score, "reward")}, with the weights of step ${format(run.clip.env_steps)}` : "";
  const source = run.clip && `api/runs/${run.id}/episode.gif?step=${run.clip.env_steps}`;
  if (source && $("clip").getAttribute("src") !== source) $("clip").src = source;
}

function draw() {
  const run = runs.find((run) => run.id === selectedId) ?? runs.find((run) => run.condition === "running") ?? runs[0];
  if (!run) return;
  const underWay = ["running", "finishing"].includes(run.condition);
  const condition = underWay && Date.now() - lastAnswer > 3000 ? "unreachable" : run.condition;
  const live = condition === "running";
  const row = run.metrics;

  document.title = `${run.name} · ${condition} · rainbowx`;
  $("main").hidden = false;
  $("name").textContent = run.name;
  $("about").textContent = `${run.agent} on ${run.env}${run.device ? ` · ${run.device}` : ""}`;
  Object.assign($("condition"), { hidden: false, textContent: condition, className: `pill ${condition}` });
  $("progress").value = condition === "finished" ? 1 : row.progress ?? 0;
  $("progress").hidden = !("progress" in row);
  const left = live && "remaining_seconds" in row ? ` · ${duration(row.remaining_seconds)} left` : "";
  $("progress-text").textContent = `${format(row.env_steps)} steps · ${duration(row.wall_seconds)}${left}`;
  $("overview").className = `card${live ? "" : " ended"}${["dead", "failed", "unreachable"].includes(condition) ? " bad" : ""}`;
  $("advice").textContent = verdict(run, condition);

  $("runs").hidden = runs.length < 2;
  const chips = JSON.stringify([run.id, runs.map((other) => other.name)]);
  if ($("runs").dataset.chips !== chips) {
    $("runs").dataset.chips = chips;
    $("runs").replaceChildren(...runs.map((other, index) => {
      const button = element("button", "", dot(COLOURS[index % COLOURS.length]), other.name);
      button.setAttribute("aria-pressed", other === run);
      button.onclick = () => { selectedId = other.id; draw(); };
      return button;
    }));
  }
  $("events").replaceChildren(...run.events.toReversed().map((event) =>
    element("li", event.kind, element("time", "", duration(event.wall_seconds)), element("span", "", event.text))));
  drawPipeline(metrics, run, live);
  drawEpisode(run, live);
  drawActors(run, live);
  drawCharts(runs, histories, run);
}

async function poll() {
  try {
    if (!document.hidden) {
      runs = await get("api/runs");
      lastAnswer = Date.now();
      // A long history changes slowly, so it is fetched less often.
      const stale = runs.filter((run) => {
        const age = run.time - (fetchedAt.get(run.id) ?? 0);
        return age > (run.condition === "running" ? Math.min(30, run.metrics.wall_seconds / 200) : 0);
      });
      await Promise.all(stale.map(async (run) => {
        histories.set(run.id, await get(`api/runs/${run.id}/history`));
        fetchedAt.set(run.id, run.time);
      }));
    }
  } catch {
    // `draw` shows the silence.
  }
  setTimeout(poll, 1000);
  if (!document.hidden) draw();
}

$("filter").oninput = draw;
poll();
