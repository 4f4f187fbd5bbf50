// What can be done with a key that a query turned up. Each is a link to another query.

import { linkTo } from "../address.js";
import { h, link } from "../parts/dom.js";
import { text } from "../parts/words.js";
import { goingTo, withKey } from "./query.js";

export const keyLink = (query, key) =>
  link(goingTo(query, "like", key), text(key), { class: "key", title: "Go to this key" });

/** With `place`, the focus stays on the same row of the next page. */
export function keyActions(query, key, place) {
  const action = (label, href) =>
    link(href, label, { id: place && `${label}-${place}`, "aria-label": `${label} ${key}` });
  return h(
    "span",
    { class: "actions" },
    action("Like", withKey(query, "like", key)),
    action("Unlike", withKey(query, "unlike", key)),
    action("Exclude", withKey(query, "exclude", key)),
    action("Item", linkTo("items", { key })),
  );
}
