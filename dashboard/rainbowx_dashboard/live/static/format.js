// Numbers as text.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, maximumFractionDigits: 0, roundingPriority: "morePrecision" }); // as in the terminal

export function duration(seconds) {
  const whole = Math.round(seconds);
  const parts = [[Math.floor(whole / 86400), "d"], [Math.floor(whole / 3600) % 24, "h"], [Math.floor(whole / 60) % 60, "m"], [whole % 60, "s"]];
  const first = parts.findIndex(([count]) => count);
  return first < 0 ? "0s" : parts.slice(first, first + 2).filter(([count]) => count).map((part) => part.join("")).join(" ");
}

export function format(value, unit = "") {
  if (value == null) return "–";
  if (unit === "share") return `${Math.round(value * 100)}%`;
  if (unit === "s") return duration(value);
  if (unit === "bytes") return compact.format(value).replace("B", "G").replace(/[KMGT]?$/, " $&B").replace("K", "k");
  if (value !== 0 && Math.abs(value) < 1e-4) return value.toExponential(1);
  return unit === "reward" && Math.abs(value) < 1e5 ? plain.format(value) : compact.format(value).replace("K", "k");
}
