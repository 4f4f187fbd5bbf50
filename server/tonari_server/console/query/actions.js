// What can be done with a key that a query turned up. Most are links to another query.

import { current, linkTo } from "../address.js";
import { button } from "../parts/controls.js";
import { h, link } from "../parts/dom.js";
import { text } from "../parts/words.js";
import { goingTo, withKey, withPin } from "./query.js";

export const keyLink = (query, key) =>
  link(goingTo(query, "like", key), text(key), { class: "key", title: "Go to this key" });

/** With `place`, the focus stays on the same row of the next page. `record` may be absent. */
export function keyActions(query, key, place, record) {
  const labelled = (label) => ({
    id: place && `${label}-${place}`,
    "aria-label": `${label} ${key}`,
  });
  const action = (label, linkFrom) =>
    link(linkFrom(query), label, {
      ...labelled(label),
      // The address may have moved on while this page waits for the next.
      onclick: ({ target }) => (target.href = linkFrom(current().params)),
    });
  const adding = (role) => (from) => withKey(from, role, key);
  // By the second click of a double one, another item may be in this row.
  const recordOnce = ({ detail }) => detail < 2 && record(key);
  return h(
    "span",
    { class: "actions" },
    action("Like", adding("like")),
    action("Unlike", adding("unlike")),
    action("Exclude", adding("exclude")),
    action("Pin", (from) => withPin(from, key)),
    link(linkTo("items", { key }), "Item", labelled("Item")),
    record && button("Record", recordOnce, labelled("Record")),
  );
}
