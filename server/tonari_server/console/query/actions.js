// What can be done with a key that a query turned up. Each is a link to another query.

import { linkTo } from "../address.js";
import { h, text } from "../parts/dom.js";
import { goingTo, withKey } from "./query.js";

export const keyLink = (query, key) =>
  h("a", { class: "key", href: goingTo(query, "like", key), title: "Go to this key" }, text(key));

/** With `place`, the focus stays on the same row of the next page. */
export function keyActions(query, key, place) {
  const link = (label, href) =>
    h("a", { href, id: place && `${label}-${place}`, "aria-label": `${label} ${key}` }, label);
  return h(
    "span",
    { class: "actions" },
    link("Like", withKey(query, "like", key)),
    link("Unlike", withKey(query, "unlike", key)),
    link("Exclude", withKey(query, "exclude", key)),
    link("Item", linkTo("items", { key })),
  );
}
