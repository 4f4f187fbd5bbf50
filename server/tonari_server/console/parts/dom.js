// Making elements. A string only ever becomes a text node or an attribute's value.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces an element's children. If the focus was among them, it stays near where it was. */
export function put(element, ...children) {
  const focused = document.activeElement;
  const hadFocus = focused !== element && element.contains(focused);
  element.replaceChildren(...children.flat(Infinity).filter((it) => it || it === 0));
  if (hadFocus) {
    const same = focused.isConnected ? focused : document.getElementById(focused.id);
    if (!same) element.tabIndex = -1;
    (same ?? element).focus({ preventScroll: true });
  }
  return element;
}

export const button = (label, onclick, more = {}) =>
  h("button", { type: "button", onclick, ...more }, label);

export const field = (label, control) =>
  h("label", { class: "field" }, h("span", {}, label), control);

export const panel = (title, ...children) =>
  h("section", { class: "panel" }, h("h2", {}, title), children);

export const hint = (...children) => h("p", { class: "hint" }, children);

/** `choices` are pairs of a value and its label. */
export function select(choices, chosen, more = {}) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", more, choices.map(option));
}

export function form(onsubmit, attributes, ...children) {
  const submit = (event) => {
    event.preventDefault();
    onsubmit(event);
  };
  return h("form", { ...attributes, onsubmit: submit }, children);
}

/** A wide table scrolls in its own box, which the keyboard can reach. */
export const table = (label, head, rows, kind = "") =>
  h(
    "div",
    { class: `scrolls ${kind}`, role: "group", "aria-label": label, tabindex: 0 },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          head.filter(Boolean).map((it) => h("th", { scope: "col" }, it)),
        ),
      ),
      h("tbody", {}, rows),
    ),
  );

export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs
      .filter(Boolean)
      .map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/** Users' text, kept from reordering what is around it. */
export const text = (value) => h("bdi", {}, value);

export const count = (number = 0) => Number(number).toLocaleString("en");
export const plural = (number, noun) =>
  `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
export const short = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });

export const spelt = (value) => (Array.isArray(value) ? value.join(", ") : String(value ?? ""));

/** For a screen reader. */
export function announce(message) {
  document.getElementById("said").textContent = message;
}
