// What Explore and Check share: the inputs, the options, and a place for the answer.

import { current, go } from "../address.js";
import { h, hint, panel, put, text } from "../parts/dom.js";
import { picker } from "../parts/picker.js";
import { load } from "../parts/states.js";
import { OPTIONS, optionsForm } from "./options.js";
import { ROLES, changed, goingTo, isAsked, withKey } from "./query.js";

const EXAMPLES = 8;

/** `answer` makes what is shown for a query. `below` is shown whatever is asked. */
export function queryScreen(index, answer, below) {
  const now = () => current().params;
  const adding = (role) => (key) => go(withKey(now(), role, key));
  const chips = h("ul", { class: "chips", "aria-label": "The query's keys" });
  const controls = h("div");
  const results = h("div", { class: "stack" });
  const options = h(
    "details",
    { class: "panel options", open: innerWidth > 900 },
    h("summary", {}, h("h2", {}, "Filters and options")),
    controls,
  );
  const spelling = (pairs) =>
    JSON.stringify(OPTIONS.map((it) => new URLSearchParams(pairs).getAll(it)));
  let inForm;

  function onOptions(pairs) {
    inForm = spelling(pairs);
    go(
      changed(now(), (copy) => {
        for (const name of OPTIONS) copy.delete(name);
        for (const pair of pairs) copy.append(...pair);
      }),
    );
  }

  function update(query) {
    const titles = new Map();
    const chip = (role, label) =>
      query.getAll(role).map((key) => {
        const without = changed(query, (copy) => copy.delete(role, key));
        const title = h("small");
        if (role !== "user") titles.set(key, title);
        return h(
          "li",
          { class: role },
          h("span", {}, h("small", {}, label), " ", text(key), " ", title),
          h("a", { href: without, "aria-label": `Remove ${key}` }, "×"),
        );
      });
    put(
      chips,
      Object.entries({ user: "User", ...ROLES }).map((it) => chip(...it)),
    );
    chips.hidden = !chips.children.length;
    // If this fails, so does the page, which says why.
    index.titles([...titles.keys()]).then(
      (found) => found.forEach((title, key) => put(titles.get(key), title)),
      () => {},
    );
    load(results, "the page", () => {
      // A form that made the change is left as it is, since the user may still be in it.
      if (inForm !== spelling(query)) put(controls, optionsForm(index, query, onOptions));
      inForm = spelling(query);
      return isAsked(query) ? answer(query) : invitation(index, query);
    });
  }

  const element = h(
    "div",
    { class: "stack" },
    h(
      "div",
      { class: "panel" },
      h(
        "div",
        { class: "pickers" },
        picker(index, { id: "key", label: "Key" }, [
          ["Go to", (key) => go(goingTo(now(), "like", key))],
          ["Like", adding("like")],
          ["Unlike", adding("unlike")],
          ["Exclude", adding("exclude")],
        ]),
        index.info.users &&
          picker(index, { id: "user", label: "User", users: true }, [
            ["Recommend", (key) => go(goingTo(now(), "user", key))],
          ]),
      ),
      chips,
    ),
    h("div", { class: "with-side" }, options, h("div", { class: "stack" }, results, below)),
  );
  return { element, update };
}

async function invitation(index, query) {
  const keys = await index.findKeys("", EXAMPLES);
  if (!keys.length) {
    return panel("This index is empty", hint("Add items with tonari items upsert, then reload."));
  }
  const titles = await index.titles(keys);
  const links = (role, some) =>
    h(
      "ul",
      { class: "examples" },
      some.map((key) =>
        h(
          "li",
          {},
          h("a", { href: withKey(query, role, key) }, text(key)),
          " ",
          role === "like" && h("small", {}, titles.get(key)),
        ),
      ),
    );
  return panel(
    "Start with a key",
    hint("Type a key above to see its neighbours, or choose one of these."),
    links("like", keys),
    index.info.users && [
      hint("Or a user:"),
      links("user", await index.findKeys("", EXAMPLES, true)),
    ],
  );
}
