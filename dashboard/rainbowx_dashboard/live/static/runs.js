// The table of runs: how each stands, what sets it apart, and whether the charts show it.
import { $, dot, element, show } from "./dom.js";
import { format } from "./format.js";

export const COLOURS = 10; // as in the style sheet

export const status = (run) => (run.condition === "running" && run.troubles.length ? "in trouble" : run.condition);
export const isBad = (run) => ["dead", "failed", "unreachable", "in trouble"].includes(status(run));
export const pill = (run) => element("span", `pill ${status(run).replace(" ", "-")}`, status(run));

/** Each run has a colour of its own while they last. Beyond that, the seeds of one experiment share one. */
export function paint(runs) {
  const experiment = ({ differences }) => JSON.stringify({ ...differences, "run.seed": undefined });
  const experiments = [...new Set(runs.map(experiment))];
  const shared = runs.length > COLOURS && experiments.length > 1;
  runs.forEach((run, index) => { run.colour = (shared ? experiments.indexOf(experiment(run)) : index) % COLOURS; });
}

function row(run, view) {
  const hidden = view.hidden.has(run.id);
  const setting = ([key, value]) => element("code", "", `${key}=${typeof value === "string" ? value : JSON.stringify(value)}`);
  return element("tr", { class: run === view.selected ? "selected" : "", "data-key": run.id, "data-run": run.id },
    element("td", "",
      element("input", { type: "checkbox", checked: !hidden, "aria-label": `Show ${run.name}` }),
      element("button", { "aria-pressed": String(run === view.selected) }, dot(run.colour), run.name)),
    element("td", "", pill(run)),
    element("td", "", format(run.metrics.eval_return, "reward")),
    element("td", "", format(run.metrics.best_return, "reward")),
    element("td", "", format(run.metrics.env_steps)),
    element("td", "differences", ...Object.entries(run.differences).map(setting)));
}

function summary(env, members, view) {
  const bad = [...Map.groupBy(members.filter(isBad), status)].map(([name, same]) => element("b", "alarm", ` · ${same.length} ${name}`));
  return element("button", { "data-run": members[0].id, "aria-pressed": String(env === view.selected.env) },
    `${env} · ${members.length} run${members.length > 1 ? "s" : ""}`, ...bad);
}

export function drawRuns(runs, view) {
  const environments = [...Map.groupBy(runs, (run) => run.env)];
  $("runs").hidden = runs.length < 2;
  show($("environments"), environments.map(([env, members]) => summary(env, members, view)));
  show($("run-rows"), environments.flatMap(([env, members]) => [
    element("tr", { "data-key": `env ${env}` }, element("th", { colspan: 6, scope: "rowgroup" }, env)),
    ...members.map((run) => row(run, view)),
  ]));
}

export function listenToRuns(view, draw) {
  const idOf = (event) => Number(event.target.closest("[data-run]")?.dataset.run ?? NaN);
  $("run-rows").onclick = (event) => {
    const id = idOf(event);
    if (event.target.matches("input")) view.hidden.delete(id) || view.hidden.add(id);
    else if (event.target.closest("button")) view.selectedId = id;
    draw();
  };
  $("environments").onclick = (event) => {
    if (!event.target.closest("button")) return;
    view.selectedId = idOf(event);
    draw();
    $("run-rows").querySelector(".selected").previousSibling.scrollIntoView({ container: "nearest" });
  };
  const point = (id) => {
    if (Object.is(view.pointedId, id)) return;
    view.pointedId = id;
    draw();
  };
  $("run-rows").onpointerover = (event) => point(idOf(event));
  $("run-rows").onpointerleave = () => point(NaN);
}
