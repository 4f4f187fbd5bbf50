// What Explore and Check share: the inputs, the options, and a place for the answer.

import { current, go } from "../address.js";
import { div, h, hint, link, listOf, panel, put, small } from "../parts/dom.js";
import { picker } from "../parts/picker.js";
import { load } from "../parts/states.js";
import { text } from "../parts/words.js";
import { OPTIONS, optionsForm } from "./options.js";
import { ROLES, changed, goingTo, isAsked, pinsOf, withKey, withPin } from "./query.js";
import { userWrites } from "./writes.js";

const EXAMPLES = 8;

/**
 * `answer` makes what is shown for a query, and gets `userWrites` too if the token may write.
 * `below` is shown whatever is asked.
 */
export function queryScreen(index, answer, below) {
  const now = () => current().params;
  const adding = (role) => (key) => go(withKey(now(), role, key));
  const starting = (role) => (key) => go(goingTo(now(), role, key));
  const chips = h("ul", { class: "chips", "aria-label": "The query's keys" });
  const controls = h("div");
  const results = div("stack");
  const options = h(
    "details",
    { class: "panel options", open: innerWidth > 900 },
    h("summary", {}, h("h2", {}, "Filters and options")),
    controls,
  );
  const spelling = (pairs) =>
    JSON.stringify(OPTIONS.map((it) => new URLSearchParams(pairs).getAll(it)));
  let inForm, asked;
  const writes = index.mayWrite && userWrites(index, () => element.isConnected && show(asked));

  function onOptions(pairs) {
    inForm = spelling(pairs);
    const withOptions = changed(now(), (copy) => {
      for (const name of OPTIONS) copy.delete(name);
      for (const pair of pairs) copy.append(...pair);
    });
    go(withOptions);
  }

  function update(query) {
    asked = query;
    const titles = [];
    const chip = (name, label, key, value = key) => {
      const without = changed(query, (copy) => copy.delete(name, value));
      const title = small();
      if (name !== "user" && name !== "search") titles.push([key, title]);
      const remove = link(without, "×", {
        "aria-label": `${name === "pin" ? "Unpin" : "Remove"} ${key}`,
      });
      const words = h("span", {}, small(label), " ", text(key), " ", title);
      return h("li", { class: name }, words, remove);
    };
    const chipsOf = ([role, label]) => query.getAll(role).map((key) => chip(role, label, key));
    put(
      chips,
      Object.entries({ search: "Search", user: "User", ...ROLES }).map(chipsOf),
      pinsOf(query).map((it) => chip("pin", `Pinned at ${it.rank}`, it.key, it.spelling)),
    );
    chips.hidden = !chips.children.length;
    // If this fails, so does the page, which says why.
    index.titles(titles.map(([key]) => key)).then(
      (found) => titles.forEach(([key, title]) => put(title, found.get(key))),
      () => {},
    );
    if (writes) {
      keyPicker.querySelector("#key-Record").hidden = !query.get("user");
      writes.tidy();
    }
    show(query);
  }

  function show(query) {
    load(results, "the page", () => {
      // A form that made the change is left as it is, since the user may still be in it.
      if (inForm !== spelling(query)) put(controls, optionsForm(index, query, onOptions));
      inForm = spelling(query);
      return isAsked(query) ? answer(query, writes) : invitation(index, query);
    });
  }

  const search = index.takesWords && starting("search");
  const keyPicker = picker(index, { id: "key", label: "Key", search }, [
    ["Go to", starting("like")],
    ["Like", adding("like")],
    ["Unlike", adding("unlike")],
    ["Exclude", adding("exclude")],
    ["Pin", (key) => go(withPin(now(), key))],
    ...(writes ? [["Record", (key) => writes.record(now().get("user"), key)]] : []),
  ]);
  const userPicker = picker(index, { id: "user", label: "User", users: true }, [
    ["Recommend", starting("user")],
  ]);
  const element = div(
    "stack",
    div("panel", div("pickers", keyPicker, userPicker), chips),
    div("with-side", options, div("stack", results, below)),
    writes.element,
  );
  return { element, update };
}

async function invitation(index, query) {
  const keys = await index.findKeys("", EXAMPLES);
  if (!keys.length) {
    return panel("This index is empty", hint("Add items with tonari items upsert, then reload."));
  }
  const titles = await index.titles(keys);
  const example = (role, key) => link(withKey(query, role, key), text(key));
  const liked = keys.map((key) => [example("like", key), " ", small(titles.get(key))]);
  const userKeys = await index.findKeys("", EXAMPLES, true);
  const users = userKeys.map((key) => example("user", key));
  return panel(
    "Start with a key",
    hint(
      index.takesWords && "Type some words above, and press Enter to search. ",
      "To see an item's neighbours, find it above, or choose one of these.",
    ),
    listOf(liked, "examples"),
    users.length > 0 && [hint("Or a user:"), listOf(users, "examples")],
  );
}
