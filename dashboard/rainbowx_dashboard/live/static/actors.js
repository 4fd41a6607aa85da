// The table of actors. Hosts are always listed; their actors open on a click, or by themselves when few or silent.
import { duration, element, format } from "./format.js";

const FEW = 24;
const toggled = new Set();
const sum = (actors, key) => actors.reduce((total, actor) => total + actor[key], 0);

export function drawActors(run, live) {
  const filter = document.getElementById("filter").value.toLowerCase();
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
    return element("tr", silent ? `${kind} silent` : kind, ...cells.map((cell) => element("td", "", cell)));
  };

  const troubled = (members) => members.some((actor) => !actor.alive);
  const ordered = [...hosts].sort(([, a], [, b]) => troubled(b) - troubled(a));
  document.getElementById("actors").replaceChildren(...ordered.flatMap(([host, members]) => {
    const open = (actors.length <= FEW) !== toggled.has(host);
    const head = row("host", `${open ? "▾" : "▸"} ${host} (${members.length})`, members);
    head.onpointerdown = () => {
      toggled.delete(host) || toggled.add(host);
      drawActors(run, live);
    };
    const shown = members.filter((actor) => open || (live && !actor.alive));
    return [head, ...shown.map((actor) => row("actor", actor.name, [actor]))];
  }));
}
