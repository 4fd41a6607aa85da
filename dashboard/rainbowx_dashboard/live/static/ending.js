// What the page says of how a run stands or ended, and of its episode.
import { $, element, show } from "./dom.js";
import { duration, format } from "./format.js";

const REASONS = { steps: "it reached its step limit", minutes: "it reached its time limit", until_return: "it reached the return" };

const code = (text) => element("code", "", text);

function scores({ metrics: row }) {
  if (row.best_return == null) return "";
  return ` Best evaluation: ${format(row.best_return, "reward")}. Last: ${format(row.eval_return, "reward")}.`;
}

export function verdict(run) {
  const resume = [" Continue it with ", code(`rainbowx resume ${run.folder}`)];
  switch (run.condition) {
    case "running": return [run.advice];
    case "finishing": return ["The run is saving, and playing its last evaluation."];
    case "finished": return [`The run has finished: ${REASONS[run.stop_reason]}.${scores(run)}`];
    case "stopped": return [`The run was stopped${run.stop_reason === "callback" ? " by a callback" : ""} and saved.${scores(run)}`, ...resume];
    case "failed": return [`The run failed.${scores(run)} ${run.events.findLast((event) => event.kind === "failure")?.text ?? ""}`];
    case "silent": return [`The run's process is alive, but has not reported for ${duration(run.silence)}. It is starting, or held up.`];
    case "dead": return [`The run is dead: it has been silent for ${duration(run.silence)} without ending.${scores(run)}`, ...resume];
    default: return ["The server no longer answers, and did not say how the run ended. To find out: ", code(`rainbowx dashboard ${run.folder}`)];
  }
}

export function drawEpisode(run, gif) {
  const awaited = !run.no_film && ["running", "finishing"].includes(run.condition);
  const command = code(`pip install ".[video]" && rainbowx eval ${run.folder} --video episode.mp4`);
  const later = run.eval_can_film ? [" To film one from its weights: ", command] : [];
  show($("no-clip"), run.clip ? [] : awaited ? ["An episode plays here after an evaluation."] : [run.no_film || "No episode was filmed.", ...later]);
  show($("clip-caption"), run.clip ? [`Return ${format(run.clip.score, "reward")}, with the weights of step ${format(run.clip.env_steps)}`] : []);
  $("clip").hidden = !run.clip;
  const source = run.clip && (gif ? `data:image/gif;base64,${gif}` : `api/runs/${run.id}/episode.gif?step=${run.clip.env_steps}`);
  if (source && $("clip").getAttribute("src") !== source) $("clip").src = source;
}
