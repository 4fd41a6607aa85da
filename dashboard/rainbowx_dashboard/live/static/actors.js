// The table of actors. Hosts are always listed; their actors open on a click, or by themselves when few or silent.
import { $, element, show } from "./dom.js";
import { duration, format } from "./format.js";

const FEW = 24;
const toggled = new Set();
const sum = (actors, key) => actors.reduce((total, actor) => total + actor[key], 0);

export function drawActors(run, live) {
  const filter = $("filter").value.toLowerCase();
  const actors = run.roles.filter((role) => role.role === "actor" && `${role.host} ${role.name}`.toLowerCase().includes(filter));
  const hosts = new Map();
  for (const actor of actors) hosts.get(actor.host)?.push(actor) ?? hosts.set(actor.host, [actor]);

  const row = (kind, label, members) => {
    const silent = live ? members.filter((actor) => !actor.alive).length : 0;
    const silence = Math.max(...members.map((actor) => actor.silence));
    const heartbeat = !live ? "ended" : !silent ? `${silence.toFixed(1)}s ago`
      : kind === "host" ? `${silent} silent` : `silent for ${duration(silence)}`;
    const cells = [
      label,
      live ? format(sum(members, "rate")) : "–",
      live ? format(sum(members, "busy") / members.length, "share") : "–",
      live ? format(sum(members, "lag") / members.length) : "–",
      sum(members, "restarts"),
      heartbeat,
    ];
    const key = `${members[0].host} ${kind === "host" ? "" : label}`;
    return element("tr", { class: silent ? `${kind} silent` : kind, "data-key": key }, ...cells.map((cell) => element("td", "", cell)));
  };

  const troubled = (members) => members.some((actor) => !actor.alive);
  const ordered = [...hosts].sort(([, a], [, b]) => troubled(b) - troubled(a));
  $("actors").onclick = ({ target }) => {
    const host = target.closest(".host")?.querySelector("button").value;
    toggled.delete(host) || toggled.add(host);
    drawActors(run, live);
  };
  show($("actors"), ordered.flatMap(([host, members]) => {
    const open = (actors.length <= FEW) !== toggled.has(host);
    const label = element("button", { value: host, "aria-expanded": String(open) }, `${open ? "▾" : "▸"} ${host} (${members.length})`);
    const shown = members.filter((actor) => open || (live && !actor.alive));
    return [row("host", label, members), ...shown.map((actor) => row("actor", actor.name, [actor]))];
  }));
}
