// Check: the approximate page beside the exact one, and the recall that the builder measured.

import { announce, h, hint, panel, short, table } from "../parts/dom.js";
import { keyLink } from "../query/actions.js";
import { queryScreen } from "../query/frame.js";
import { messageOf, optionsOf } from "../query/query.js";

export function check(index) {
  return queryScreen(
    index,
    async (query) => {
      const options = optionsOf(query);
      const asked = { ...messageOf(options), with_attributes: index.title && [index.title] };
      const usual = await index.search(asked);
      const exact = await index.search({ ...asked, exact: true, version: usual.version });
      const side = (title, page, other, word) => {
        const others = new Set(other.items.map((it) => it.key));
        const rows = page.items.map(({ key, score, attributes }, at) =>
          h(
            "tr",
            { class: !others.has(key) && "differs" },
            h("td", { class: "place" }, (options.offset ?? 0) + at + 1),
            h(
              "th",
              { scope: "row" },
              keyLink(query, key),
              " ",
              !others.has(key) && h("span", { class: "badge" }, word),
              h("small", {}, attributes.get(index.title)),
            ),
            h("td", { class: "score" }, score.toFixed(4)),
          ),
        );
        return h(
          "div",
          {},
          h("h3", {}, title),
          hint(`${short(page.milliseconds)} ms, there and back. Plan: ${page.plan}.`),
          table(title, ["Rank", "Key", "Score"], rows),
        );
      };
      const said = verdict(usual, exact);
      announce(said);
      return panel(
        "This query",
        h("p", { class: "verdict" }, said),
        exact.items.length > 0 &&
          h(
            "div",
            { class: "halves" },
            side("As served", usual, exact, "not in the exact page"),
            side("Exact", exact, usual, "missed"),
          ),
      );
    },
    measured(index.info),
  );
}

function verdict(usual, exact) {
  const served = new Set(usual.items.map((it) => it.key));
  const found = exact.items.filter((it) => served.has(it.key)).length,
    all = exact.items.length;
  if (!all) return "No item is eligible. Remove a filter, a set or an exclusion.";
  if (found === all) return `The served page has all ${all} of the exact results.`;
  return `The served page has ${found} of the ${all} exact results. Recall is an average over queries.`;
}

function measured({ recall = {}, recallTarget }) {
  const rows = Object.entries(recall)
    .sort()
    .map(([workload, value]) =>
      h(
        "tr",
        { class: value < recallTarget && "differs" },
        h("th", { scope: "row" }, workload),
        h(
          "td",
          { class: "score" },
          value.toFixed(3),
          " ",
          value < recallTarget && h("span", { class: "badge" }, "below the target"),
        ),
      ),
    );
  return panel(
    "Recall that the builder measured",
    rows.length
      ? [
          hint(
            `The target is ${recallTarget}. A workload is one kind of query. To measure again, `,
            "run ",
            h("code", {}, "tonari validate"),
            ".",
          ),
          table("Recall by workload", ["Workload", "Recall"], rows, "narrow"),
        ]
      : hint("This index answers every query by an exact scan, so there was nothing to measure."),
  );
}
