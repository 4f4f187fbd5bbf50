// A line chart of the last minutes.

import { h, listOf, svg } from "./dom.js";
import { short } from "./words.js";

const WIDTH = innerWidth > 640 ? 600 : 340,
  HEIGHT = 150,
  LEFT = 46,
  TOP = 8,
  BOTTOM = 22;

function roundedUp(number) {
  const unit = 10 ** Math.floor(Math.log10(number));
  return unit * [1, 2, 4, 6, 8, 10].find((it) => it * unit >= number);
}

/** Each of `entries` is a name and the shape that stands for it, drawn within `viewBox`. */
export function legend(viewBox, entries) {
  const entry = ([name, shape]) => [svg("svg", { viewBox, "aria-hidden": "true" }, shape), name];
  return listOf(entries.map(entry), "legend");
}

const line = (at, d) => svg("path", { class: `line line-${at}`, d });

/** Each of `lines` is a name and its values, in which null is a gap. */
export function chart({ title, now, seconds, lines, range }) {
  const known = lines.flatMap(([, values]) => values).filter((it) => it !== null);
  const [low, high] = range ?? [0, roundedUp(Math.max(...known, 0) || 1)];
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - (value - low) / (high - low));
  const x = (share) => LEFT + (WIDTH - LEFT - 4) * share;
  const path = (values) =>
    values
      .map((value, at) => {
        if (value === null) return "";
        const point = `${x(at / (values.length - 1)).toFixed(1)} ${y(value).toFixed(1)}`;
        // With round caps, a lone value shows as a dot.
        return (values[at - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
      })
      .join("");
  const highest = known.length
    ? `The highest value is ${short(Math.max(...known))}.`
    : "No values.";
  const samples = lines.map(([name], at) => [name, line(at, "M0 10H20")]);
  return h(
    "section",
    { class: "panel chart" },
    h("h2", {}, title),
    h("p", { class: "now" }, now),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title}. ${highest}` },
      [low, (low + high) / 2, high].map((value) => [
        svg("path", { class: "grid", d: `M${LEFT} ${y(value)}H${WIDTH}` }),
        svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, short(value)),
      ]),
      svg("text", { x: x(0), y: HEIGHT - 4 }, `${short(seconds / 60)} minutes ago`),
      svg("text", { x: x(1), y: HEIGHT - 4, "text-anchor": "end" }, "now"),
      lines.map(([, values], at) => line(at, path(values))),
    ),
    lines.length > 1 && legend("0 0 20 20", samples),
  );
}
