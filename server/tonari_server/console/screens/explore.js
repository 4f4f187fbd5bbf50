// Explore: ask a query, and see its page and its map.

import { announce, h, hint, link, panel, paragraph, small, table } from "../parts/dom.js";
import { loading } from "../parts/states.js";
import { plural, short, spelt, text } from "../parts/words.js";
import { keyActions, keyLink } from "../query/actions.js";
import { codePanel } from "../query/code.js";
import { queryScreen } from "../query/frame.js";
import { map } from "../query/map.js";
import { changed, messageOf, optionsOf } from "../query/query.js";

const PLANS = {
  exact: "Every eligible item was scored.",
  overfetch: "The index was searched, and excluded items were passed over.",
  selector: "The index was searched among the eligible items alone.",
  table: "The neighbours were stored when the index was built.",
};
const PANEL_PADDING = 34;

export function explore(index) {
  const screen = queryScreen(index, async (query) => {
    const options = optionsOf(query);
    const explain = (options.positive?.length ?? 0) + ("user" in options) > 1;
    const page = await index.search({ ...messageOf(options), explain, with_all_attributes: true });
    const summary = `${plural(page.items.length, "result")} in ${short(page.milliseconds)} ms`;
    announce(summary);
    const room = screen.element.querySelector(".with-side > .stack").clientWidth;
    const width = Math.max(room - PANEL_PADDING, 240);
    const whyEmpty = options.offset
      ? "There are no more results. Go to the previous page."
      : "No item is eligible. Remove a filter, a set or an exclusion.";
    const drawing = loading("the map", () => map(index, query, options, page, width));
    return [
      panel(
        "Results",
        hint(`${summary}, there and back. Plan: `, h("b", {}, page.plan), ". ", PLANS[page.plan]),
        page.unknownFiltered &&
          hint(`The index lacks ${plural(page.unknownFiltered, "excluded key")}.`),
        page.items.length ? results(index, query, options, page) : paragraph(whyEmpty),
        paging(query, options, page),
      ),
      panel("Map", drawing),
      codePanel(index, options),
    ];
  });
  return screen;
}

function results(index, query, { boost, offset = 0 }, { items, explained }) {
  const names = [...index.types.keys()].filter((it) => it !== index.title);
  const number = (value = 0) => value.toFixed(4);
  const cell = (label, content, kind = "detail") =>
    h("td", { class: kind, "data-label": label }, content);
  const rows = items.map((item, at) =>
    h(
      "tr",
      {},
      h("td", { class: "place" }, offset + at + 1),
      h("th", { scope: "row" }, keyLink(query, item.key), small(item.attributes.get(index.title))),
      h("td", { class: "score" }, number(item.score)),
      boost && cell("Similarity", number(item.similarity)),
      explained && cell("Because of", text(item.because)),
      names.map((name) => cell(name, text(spelt(item.attributes.get(name))))),
      h("td", { class: "does" }, keyActions(query, item.key, at + 1)),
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
