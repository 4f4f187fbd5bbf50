// Check: the approximate page beside the exact one, and the recall that the builder measured.

import { announce, badge, div, h, hint, panel, small, table } from "../parts/dom.js";
import { short } from "../parts/words.js";
import { keyLink } from "../query/actions.js";
import { queryScreen } from "../query/frame.js";
import { optionsOf, requestOf, whyEmpty } from "../query/query.js";

export const check = (index) =>
  queryScreen(index, (query) => comparison(index, query), measured(index.info));

async function comparison(index, query) {
  const options = optionsOf(query);
  const asked = { ...options, with_attributes: index.title && [index.title] };
  const usual = await index.search(requestOf(asked));
  const exact = await index.search(requestOf({ ...asked, exact: true, version: usual.version }));
  const side = (title, page, other, word) => {
    const others = new Set(other.items.map((it) => it.key));
    const rows = page.items.map(({ key, score, attributes }, at) => {
      const name = [keyLink(query, key), " ", !others.has(key) && badge(word)];
      return h(
        "tr",
        { class: !others.has(key) && "differs" },
        h("td", { class: "place" }, (options.offset ?? 0) + at + 1),
        h("th", { scope: "row" }, name, small(attributes.get(index.title))),
        h("td", { class: "score" }, score.toFixed(4)),
      );
    });
    const timing = hint(`${short(page.milliseconds)} ms, there and back. Plan: ${page.plan}.`);
    return h("div", {}, h("h3", {}, title), timing, table(title, ["Rank", "Key", "Score"], rows));
  };
  const said = exact.items.length ? verdict(usual, exact) : whyEmpty(options);
  announce(said);
  const sides = [
    side("As served", usual, exact, "not in the exact page"),
    side("Exact", exact, usual, "missed"),
  ];
  const summary = h("p", { class: "verdict" }, said);
  return panel("This query", summary, exact.items.length > 0 && div("halves", sides));
}

function verdict(usual, exact) {
  const served = new Set(usual.items.map((it) => it.key));
  const found = exact.items.filter((it) => served.has(it.key)).length,
    all = exact.items.length;
  if (found === all) return `The served page has all ${all} of the exact results.`;
  return `The served page has ${found} of the ${all} exact results. Recall is an average over queries.`;
}

function measured({ recall = {}, recallTarget }) {
  const row = ([workload, value]) => {
    const isLow = value < recallTarget;
    return h(
      "tr",
      { class: isLow && "differs" },
      h("th", { scope: "row" }, workload),
      h("td", { class: "score" }, value.toFixed(3), " ", isLow && badge("below the target")),
    );
  };
  const rows = Object.entries(recall).sort().map(row);
  const title = "Recall that the builder measured";
  if (!rows.length) {
    const why = "This index answers every query by an exact scan, so there was nothing to measure.";
    return panel(title, hint(why));
  }
  const target = `The target is ${recallTarget}. A workload is one kind of query. `;
  return panel(
    title,
    hint(target, "To measure again, run ", h("code", {}, "tonari validate"), "."),
    table("Recall by workload", ["Workload", "Recall"], rows, "narrow"),
  );
}
