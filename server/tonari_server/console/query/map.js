// The map of a query's neighbourhood.

import { legend } from "../parts/chart.js";
import { div, h, hint, put, small, svg } from "../parts/dom.js";
import { text } from "../parts/words.js";
import { keyActions, keyLink } from "./actions.js";
import { layOut } from "./layout.js";
import { requestOf } from "./query.js";

const NEIGHBOURS = 60;
// Of each list of keys. The time of a layout grows with the square of the points.
const MAX_OF_A_KIND = 50;
// More of a history would leave no room for the page's labels.
const MAX_OF_HISTORY = 5;
const MARGIN = 22,
  LINE = 15,
  LONGEST_LABEL = 26;

// In the order in which they get room for a label. Each has a shape, as colour alone would not do.
const KINDS = {
  like: ["Input", "M0 -9L9 0L0 9L-9 0Z"],
  unlike: ["Negative input", "M-8 -6H8L0 8Z"],
  page: ["On the page", "M-9 0a9 9 0 1 0 18 0a9 9 0 1 0 -18 0"],
  excluded: ["Excluded or filtered out", "M-5 -5L5 5M5 -5L-5 5"],
  near: ["Other neighbour", "M-3 0a3 3 0 1 0 6 0a3 3 0 1 0 -6 0"],
};

async function pointsOf(index, options, page) {
  const { positive = [], negative = [], exclude = [], user, recent, repeat } = options;
  const { strategy, metric, where, exclude_sets, allow_sets, boost, now, search } = options;
  const hasInputs = positive.length + negative.length > 0 || user !== undefined || recent;
  const ranking = {
    search,
    strategy,
    metric,
    ...(hasInputs || search !== undefined ? {} : { boost, now }),
  };
  const inputs = { positive, negative, user, recent, repeat, ...ranking };
  const keysFor = async (more) =>
    (await index.search(requestOf({ ...inputs, ...more }))).items.map((it) => it.key);
  // A server may allow fewer results than the map would like, but it has just allowed the page.
  const near = await keysFor({ topn: NEIGHBOURS }).catch(() => keysFor({ topn: options.topn }));
  const filters = { allow: near, exclude, where, exclude_sets, allow_sets };
  const eligible = new Set(await keysFor({ ...filters, topn: near.length }));
  const some = (keys) => keys.slice(0, MAX_OF_A_KIND);
  const latest = page.history.slice(-MAX_OF_HISTORY);
  // With `repeat`, an input may be on the page, and is then drawn with its rank.
  const lists = [
    ["page", some(page.items).map((it) => it.key)],
    ["like", some([...positive, ...(recent ?? []), ...latest])],
    ["unlike", some(negative)],
    ["excluded", [...some(exclude), ...near.filter((it) => !eligible.has(it))]],
    ["near", near],
  ];
  const found = await Promise.all(lists.map(([, keys]) => index.vectors(keys)));
  const points = new Map();
  lists.forEach(([kind], at) =>
    [...found[at]].forEach(([key, vector], place) => {
      const rank = kind === "page" ? (options.offset ?? 0) + place + 1 : undefined;
      if (!points.has(key))
        points.set(key, { kind, key, vector, rank, isPast: latest.includes(key) });
    }),
  );
  const titles = await index.titles([...points.keys()]);
  const items = [...points.values()].map((it) => ({ ...it, label: titles.get(it.key) ?? it.key }));
  const order = Object.keys(KINDS);
  items.sort((a, b) => order.indexOf(a.kind) - order.indexOf(b.kind));
  if (!user || !index.info.users) return items;
  const [vector] = (await index.vectors([user], true)).values();
  return vector ? [{ kind: "like", label: `User ${user}`, vector }, ...items] : items;
}

/** A box is its left, top, width and height. */
function areApart([x, y, w, tall], [a, b, c, d]) {
  return x >= a + c || a >= x + w || y >= b + d || b >= y + tall;
}

/** Gives each point the first free spot beside it for its label. Some go without. */
function placeLabels(points, width, height) {
  const measure = document.createElement("canvas").getContext("2d");
  const { fontFamily } = getComputedStyle(document.body);
  const around = ({ x, y, kind }) => {
    const size = { near: 3, excluded: 5 }[kind] ?? 9;
    return [x - size, y - size, 2 * size, 2 * size];
  };
  const dots = points.filter((it) => it.kind === "near").map(around);
  const taken = points.filter((it) => it.kind !== "near").map(around);
  const isInside = ([x, y, w, tall]) => x >= 0 && y >= 0 && x + w <= width && y + tall <= height;
  const clearOf = (others) => (box) => isInside(box) && others.every((it) => areApart(box, it));
  for (const point of points) {
    measure.font = `${["near", "excluded"].includes(point.kind) ? 400 : 600} 12px ${fontFamily}`;
    const letters = [...point.label];
    const words =
      letters.slice(0, LONGEST_LABEL).join("") + (letters.length > LONGEST_LABEL ? "…" : "");
    const { x, y } = point,
      w = measure.measureText(words).width,
      gap = point.kind === "near" ? 6 : 11;
    const spots = [
      [x + gap, y - LINE / 2],
      [x - gap - w, y - LINE / 2],
    ];
    for (const left of [x - w / 2, x, x - w]) spots.push([left, y - gap - LINE], [left, y + gap]);
    const boxes = spots.map((it) => [...it, w, LINE]);
    const free = boxes.filter(clearOf(taken));
    // The page matters more than a dot that its label may hide. A chosen input always has a label.
    const box =
      free.find(clearOf(dots)) ??
      (point.kind === "page" || point.isPast ? free[0] : undefined) ??
      (point.kind.endsWith("like") && !point.isPast && (free[0] ?? boxes[x < width / 2 ? 0 : 1]));
    if (!box) continue;
    taken.push(box);
    point.caption = svg("text", { class: point.kind, x: box[0], y: box[1] + 11.5 }, words);
  }
}

const mark = (kind) => svg("path", { class: `mark ${kind}`, d: KINDS[kind][1] });

/** `width` is in pixels, so that labels keep their size on a phone. */
export async function map(index, query, options, page, width) {
  const points = await pointsOf(index, options, page);
  if (!points.length) return hint("There is nothing to draw.");
  const height = Math.max(380, Math.min(520, width * 0.6));
  layOut(points.map((it) => it.vector)).forEach(([x, y], at) => {
    points[at].x = MARGIN + x * (width - 2 * MARGIN);
    points[at].y = MARGIN + y * (height - 2 * MARGIN);
  });
  placeLabels(points, width, height);
  const described = ({ key, label, kind }) => [
    keyLink(query, key),
    label !== key && text(label),
    small(KINDS[kind][0]),
    keyActions(query, key),
  ];
  const chosen = div(
    "row chosen",
    hint("Similar items lie close together, as nearly as a plane allows. Click one to use it."),
  );
  const choosing = (point) => () => point.key !== undefined && put(chosen, described(point));
  for (const point of points) point.caption?.addEventListener("click", choosing(point));
  const label = `A map of ${points.length} items. The list below it has the same ones.`;
  const drawn = (point) =>
    svg(
      "g",
      { transform: `translate(${point.x} ${point.y})`, onclick: choosing(point) },
      svg("title", {}, point.label),
      svg("circle", { class: "target", r: 11 }),
      mark(point.kind),
      point.rank && svg("text", { class: "rank", y: 3.5 }, String(point.rank)),
    );
  const samples = Object.entries(KINDS)
    .filter(([kind]) => points.some((it) => it.kind === kind))
    .map(([kind, [name]]) => [name, mark(kind)]);
  const lines = points
    .filter((it) => it.key !== undefined)
    .map((it) => h("li", { class: "row" }, described(it)));
  return [
    svg(
      "svg",
      { class: "map", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
      points.toReversed().map(drawn),
      points.map((it) => it.caption),
    ),
    legend("-10 -10 20 20", samples),
    chosen,
    h("details", {}, h("summary", {}, "The map as a list"), h("ul", { class: "lines" }, lines)),
  ];
}
