// What is said above a page that is not what its query might lead one to expect.

import { h, hint } from "../parts/dom.js";
import { plural, text } from "../parts/words.js";
import { isPersonal } from "./query.js";

const MAX_NAMED = 5;

const remark = (...words) => h("p", { class: "remark" }, words);
const named = (keys) => [
  text(keys.slice(0, MAX_NAMED).join(", ")),
  keys.length > MAX_NAMED && ` and ${keys.length - MAX_NAMED} more`,
];

export function remarks(index, query, options, page) {
  const isReplaced = options.boost && index.info.histories && isPersonal(query);
  return [
    onUnknown(options, page),
    onPins(options, page),
    page.unknownFiltered &&
      hint(`The index lacks ${plural(page.unknownFiltered, "excluded key")}.`),
    isReplaced && hint("Your boosts replace the trained boost for popularity."),
  ];
}

function onUnknown({ user, recent = [], positive = [] }, { unknown = [], history, lacked }) {
  // A user and an item may have the same key, and `unknown` lists both.
  const times = (keys) => keys.filter((it) => it === user).length;
  const isStranger = !history.length && times(unknown) > times(lacked);
  const isPopular = [...recent, ...positive].every((it) => lacked.includes(it));
  const outcome = isPopular ? "this is the popular page" : "only the added keys count";
  return [
    isStranger && remark("Nothing is known of the user ", text(user), `, so ${outcome}.`),
    lacked.length > 0 && remark("The index lacks ", named(lacked), "."),
  ];
}

/** `pinned` has the canonical key of each pin. */
function onPins({ pin = {}, topn = 10, offset = 0 }, { items, pinned }) {
  const isMissing = (key, at) =>
    pin[key] > offset && pin[key] <= offset + topn && !items.some((it) => it.key === pinned[at]);
  const missing = Object.keys(pin).filter(isMissing);
  const why = "A pin cannot show a key that is unknown, excluded, filtered out or an input.";
  return missing.length > 0 && remark("Pinned, but passed over: ", named(missing), ". ", why);
}
