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

/** `kind` is its class. */
export const div = (kind, ...children) => h("div", { class: kind }, children);
export const paragraph = (...children) => h("p", {}, children);
export const small = (...children) => h("small", {}, children);
export const badge = (label) => h("span", { class: "badge" }, label);
export const link = (href, label, more = {}) => h("a", { href, ...more }, label);

export const panel = (title, ...children) =>
  h("section", { class: "panel" }, h("h2", {}, title), children);

export const hint = (...children) => h("p", { class: "hint" }, children);

export function listOf(entries, kind) {
  const items = entries.map((it) => h("li", {}, it));
  return h("ul", { class: kind }, items);
}

/** A wide table scrolls in its own box, which the keyboard can reach. */
export function table(label, head, rows, kind = "") {
  const titles = head.filter(Boolean).map((it) => h("th", { scope: "col" }, it));
  return h(
    "div",
    { class: `scrolls ${kind}`, role: "group", "aria-label": label, tabindex: 0 },
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)),
  );
}

export function facts(pairs) {
  const fact = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: "facts" }, pairs.map(fact));
}

/** For a screen reader. */
export function announce(message) {
  document.getElementById("said").textContent = message;
}
