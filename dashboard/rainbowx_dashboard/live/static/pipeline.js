// The stages at the top of the page, with the one that holds the run back marked.
import { $, element, show } from "./dom.js";
import { format } from "./format.js";

export function drawPipeline(metrics, run, live) {
  const row = run.metrics;
  const value = (name) => format(row[name], metrics[name].unit);
  const held = (part) => (live && run.bottleneck === part ? " held" : "");

  const stage = (title, part, [rate, total], ...detail) => {
    const name = live ? rate : total;
    const unit = name === "replay_size" ? "stored" : name === "policy_lag" ? "updates of lag" : metrics[name].label;
    const card = element("div", `stage${held(part)}`,
      element("h3", "", title, element("span", "", held(part) ? "bottleneck" : "")),
      element("p", "big", value(name), element("small", "", unit)),
      element("p", "muted", ...detail));
    card.title = metrics[name].meaning;
    card.dataset.part = part;
    if (live && `${part}_busy` in row) {
      const bar = element("progress", { max: 1, value: row[`${part}_busy`] });
      card.append(bar, element("p", "muted", `works ${value(`${part}_busy`)} of the time`));
    }
    return card;
  };
  const link = (text) => element("div", `link${held("transport")}`, element("b", "", "→"), live ? text : "");

  const frames = "frames" in row ? ` · ${live ? `${value("frames_per_second")} frames/s` : `${value("frames")} frames`}` : "";
  const silent = live ? run.roles.filter((role) => role.role === "actor" && !role.alive).length : 0;
  const alarm = silent ? element("b", "alarm", ` · ${silent} silent`) : "";
  const target = "target_ratio" in row ? ` of ${value("target_ratio")}` : "";
  show($("pipeline"), [
    stage("Actors", "actors", ["env_steps_per_second", "env_steps"], (live ? `${row.actors} running` : `${value("episodes")} episodes`) + frames, alarm),
    link(`${value("inserts_per_second")} inserts/s`),
    stage("Replay", "replay", ["replay_size", "replay_size"], `${value("replay_fill")} full · ${value("replay_bytes")}`),
    link(`ratio ${value("ratio")}${target}`),
    stage("Learner", "learner", ["samples_per_second", "samples"], live ? `${value("updates_per_second")} updates/s` : `${value("updates")} updates`),
    link(`${value("broadcasts_per_second")} weights/s`),
    stage("Weights", "weights", ["policy_lag", "best_return"], `eval ${value("eval_return")}${live ? ` · best ${value("best_return")}` : ""}`),
  ], !live);
}
