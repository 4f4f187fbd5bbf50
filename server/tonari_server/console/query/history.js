// What a personal page was made from: the user's history, and the keys that were added to it.

import { current, go } from "../address.js";
import { button } from "../parts/controls.js";
import { badge, div, h, hint, panel, put, small } from "../parts/dom.js";
import { failure } from "../parts/states.js";
import { count, plural, text } from "../parts/words.js";
import { keyLink } from "./actions.js";
import { changed } from "./query.js";

const KEYS_PER_STEP = 50;

/** `history` is oldest first. `forget` is absent without write access. */
export async function historyPanel(index, query, { user, recent = [], repeat }, history, forget) {
  const added = new Set(recent.filter((it) => !history.includes(it)));
  const keys = [...new Set([...history, ...recent].reverse())];
  const list = h("ol", { class: "lines" });
  const more = h("div");
  const quiet = { id: "earlier", class: "quiet" };

  async function showMore() {
    const start = list.children.length;
    const some = keys.slice(start, start + KEYS_PER_STEP);
    const [known, titles] = await Promise.all([index.resolve(some), index.titles(some)]);
    // A second click may have shown them meanwhile.
    if (list.children.length !== start) return;
    const line = (key, at) =>
      h(
        "li",
        {},
        known[at] === null ? [text(key), " ", badge("not in the index")] : keyLink(query, key),
        added.has(key) && [" ", badge("not stored")],
        titles.get(key) && small(text(titles.get(key))),
      );
    list.append(...some.map(line));
    if (start) list.children[start].scrollIntoView({ block: "nearest" });
    const left = keys.length - list.children.length;
    put(more, left > 0 && button(`Show more (${count(left)} left)`, tryMore, quiet));
  }

  const tryMore = () => showMore().catch((error) => put(more, failure(error, tryMore)));
  const onRepeat = ({ target }) =>
    go(
      changed(current().params, (copy) =>
        target.checked ? copy.set("repeat", "true") : copy.delete("repeat"),
      ),
    );
  const box = h("input", { id: "repeat", type: "checkbox", checked: repeat, onchange: onRepeat });
  if (keys.length) await showMore();
  const stored = history.length ? `${plural(history.length, "key")}, latest first.` : "No events.";
  const element = panel(
    user ? ["History of ", text(user)] : "A visitor's keys",
    hint(user ? stored : "Latest first."),
    div(
      "row",
      h("label", { class: "switch" }, box, "Repeat these on the page"),
      user && forget && button("Forget the user", () => forget(user), { class: "danger" }),
    ),
    keys.length > 0 &&
      h(
        "div",
        { class: "scrolls", role: "group", "aria-label": "History", tabindex: 0 },
        list,
        more,
      ),
  );
  element.classList.add("history");
  return element;
}
