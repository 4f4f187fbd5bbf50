// A box for one key, with suggestions. It follows ARIA's pattern for a combobox.

import { form } from "./controls.js";
import { div, h, put, small } from "./dom.js";
import { text } from "./words.js";

const SUGGESTIONS = 8;

/**
 * `actions` are pairs of a button's label and what it does with the key. Enter does the first.
 * A click on a suggestion does the action if there is only one, and otherwise fills the box.
 * `search` adds a button for the typed words themselves. Enter does that, unless a key is picked.
 */
export function picker(index, { id, label, users = false, search }, actions) {
  let keys = [],
    active = -1,
    isAsking = false,
    isWanted = false,
    turn = 0;
  // The suggestion that is in the box, which would drop a key's line breaks.
  let picked;
  const list = h("ul", { id: `${id}-list`, role: "listbox", "aria-label": "Suggestions" });
  const input = h("input", {
    id,
    role: "combobox",
    "aria-autocomplete": "list",
    "aria-controls": list.id,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    placeholder: !users && `Words of a key${index.title ? ` or ${index.title}` : ""}`,
    oninput() {
      picked = undefined;
      highlight(-1);
      if (input.value) suggest();
      else close();
    },
    onblur: close,
    onkeydown(event) {
      // While Japanese is being composed, these keys belong to the input method.
      if (event.isComposing) return;
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.key === "Escape") close();
      if (event.key === "Enter" && picked !== undefined) {
        event.preventDefault();
        choose(picked, actions[0][1]);
      }
      if (!step) return;
      event.preventDefault();
      if (!keys.length) suggest();
      else highlight((Math.max(active, step < 0 ? 0 : -1) + step + keys.length) % keys.length);
    },
  });

  /** With one request at a time, a quick typist cannot queue up scans. */
  async function suggest() {
    turn++;
    isWanted = true;
    if (isAsking) return;
    isAsking = true;
    while (isWanted) {
      isWanted = false;
      const mine = turn;
      try {
        const found = users
          ? (await index.findKeys(input.value, SUGGESTIONS, true)).map((key) => [key])
          : await index.findItems(input.value, SUGGESTIONS);
        if (mine === turn) show(found);
      } catch {
        // Asking for the key itself will say what is wrong.
        if (mine === turn) show(null);
      }
    }
    isAsking = false;
  }

  /** `found` are pairs of a key and its title, or null to show nothing at all. */
  function show(found) {
    keys = (found ?? []).map(([key]) => key);
    const option = (key, at) => {
      const attributes = { id: `${id}-${at}`, role: "option", onclick: () => click(key) };
      return h("li", attributes, text(key), small(found[at][1]));
    };
    put(list, keys.map(option));
    list.hidden = !keys.length;
    none.hidden = !found || keys.length > 0;
    input.setAttribute("aria-expanded", !list.hidden);
    highlight(-1);
  }

  function highlight(at) {
    active = at;
    [...list.children].forEach((it, place) => it.setAttribute("aria-selected", place === at));
    if (at < 0) return input.removeAttribute("aria-activedescendant");
    input.setAttribute("aria-activedescendant", `${id}-${at}`);
    input.value = picked = keys[at];
  }

  function click(key) {
    if (actions.length === 1) return choose(key, actions[0][1]);
    input.value = picked = key;
    close();
  }

  function close() {
    turn++;
    isWanted = false;
    show(null);
  }

  function choose(key, action) {
    input.value = "";
    picked = undefined;
    close();
    action(key);
  }

  const advice = users
    ? "No user of the build starts so. A newer one can still be typed in full."
    : `No key${index.title ? ` or ${index.title}` : ""} has words that start so.`;
  const none = h("p", { class: "none" }, advice, search && " Search may still find some.");
  const offered = search ? [["Search", search], ...actions] : actions;
  const buttons = offered.map(([name], at) =>
    h("button", { id: `${id}-${name.split(" ")[0]}`, class: at ? null : "primary" }, name),
  );
  // The box must keep the focus, or the list would close before the click lands.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  close();
  const submit = ({ submitter }) => {
    // Any user is valid, so a stray space would make another one in silence.
    const key = picked ?? (users ? input.value.trim() : input.value);
    if (key) choose(key, offered[Math.max(buttons.indexOf(submitter), 0)][1]);
    else input.focus();
  };
  const box = div("field", h("label", { for: id }, label), input, list, none);
  return form(submit, { class: "picker" }, box, buttons);
}
