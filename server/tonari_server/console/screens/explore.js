// Explore: ask a query, and see its page, its map and any user's history.

import {
  announce,
  badge,
  div,
  h,
  hint,
  link,
  panel,
  paragraph,
  small,
  table,
} from "../parts/dom.js";
import { loading } from "../parts/states.js";
import { plural, short, spelt, text } from "../parts/words.js";
import { keyActions, keyLink } from "../query/actions.js";
import { codePanel } from "../query/code.js";
import { queryScreen } from "../query/frame.js";
import { historyPanel } from "../query/history.js";
import { map } from "../query/map.js";
import { changed, isPersonal, optionsOf, requestOf, whyEmpty } from "../query/query.js";
import { remarks } from "../query/remarks.js";

const PLANS = {
  exact: "Every eligible item was scored.",
  overfetch: "The index was searched, and excluded items were passed over.",
  selector: "The index was searched among the eligible items alone.",
  table: "The neighbours were stored when the index was built.",
};
const PANEL_PADDING = 34;

export function explore(index) {
  const screen = queryScreen(index, async (query, writes) => {
    const options = optionsOf(query);
    const { user, recent = [], positive = [], negative = [], pin } = options;
    const inputs = [...recent, ...positive, ...negative];
    const explain = isPersonal(query) || positive.length > 1;
    // They are shown together or not at all, so a history is never beside another user's page.
    const [found, history, pinned, resolved] = await Promise.all([
      index.search(requestOf({ ...options, explain, with_all_attributes: true })),
      user ? index.history(user) : [],
      pin ? index.resolve(Object.keys(pin)) : [],
      isPersonal(query) && inputs.length ? index.resolve(inputs) : [],
    ]);
    const reasons = [...new Set(found.items.flatMap((it) => it.because ?? []))];
    const [titles, beside] = await Promise.all([
      index.titles(reasons),
      isPersonal(query) && historyPanel(index, query, options, history, writes.forget),
    ]);
    const lacked = inputs.filter((_, at) => resolved[at] === null);
    const page = { ...found, history, pinned, lacked, titles };
    const record = user && writes && ((key) => writes.record(user, key));
    const summary = `${plural(page.items.length, "result")} in ${short(page.milliseconds)} ms`;
    announce(summary);
    const room = screen.element.querySelector(".with-side > .stack").clientWidth;
    const width = Math.max(room - PANEL_PADDING, 240);
    const advice = options.offset
      ? "There are no more results. Go to the previous page."
      : whyEmpty(options);
    const drawing = loading("the map", () => map(index, query, options, page, width));
    const listed = panel(
      "Results",
      hint(`${summary}, there and back. Plan: `, h("b", {}, page.plan), ". ", PLANS[page.plan]),
      remarks(index, query, options, page),
      page.items.length ? results(index, query, options, page, record) : paragraph(advice),
      paging(query, options, page),
    );
    return [
      beside ? div("personal", beside, listed) : listed,
      panel("Map", drawing),
      codePanel(index, options),
    ];
  });
  return screen;
}

/** The screen Items has every digit. */
function rounded(value) {
  if (typeof value !== "number") return value;
  return Number(Math.abs(value) < 1 ? value.toPrecision(4) : value.toFixed(4));
}

function results(index, query, { offset = 0 }, { items, pinned, titles }, record) {
  const boost = items.some((it) => it.similarity);
  const explained = items.some((it) => "because" in it);
  const names = [...index.types.keys()].filter((it) => it !== index.title);
  const number = (value = 0) => value.toFixed(4);
  const cell = (label, content, kind = "detail") =>
    h("td", { class: kind, "data-label": label }, content);
  const rows = items.map((item, at) =>
    h(
      "tr",
      {},
      h("td", { class: "place" }, offset + at + 1),
      h(
        "th",
        { scope: "row" },
        keyLink(query, item.key),
        pinned.includes(item.key) && [" ", badge("pinned")],
        small(item.attributes.get(index.title)),
      ),
      h("td", { class: "score" }, number(item.score)),
      boost && cell("Similarity", number(item.similarity)),
      explained &&
        cell(
          "Because of",
          [text(item.because), " ", small(titles.get(item.because))],
          "detail reason",
        ),
      names.map((name) => cell(name, text(spelt(rounded(item.attributes.get(name)))))),
      h("td", { class: "does" }, keyActions(query, item.key, at + 1, record)),
    ),
  );
  const details = [boost && "Similarity", explained && "Because of", ...names];
  return table("Results", ["Rank", "Key", "Score", ...details, "Use"], rows, "results");
}

function paging(query, { topn = 10, offset = 0 }, { items }) {
  const from = (start) => changed(query, (copy) => start > 0 && copy.set("offset", start));
  const turn = (label, start) => link(from(start), `${label} page`, { id: label });
  return h(
    "p",
    { class: "row" },
    offset > 0 && turn("Previous", offset - topn),
    items.length === topn && turn("Next", offset + topn),
  );
}
