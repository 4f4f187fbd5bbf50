// Waiting, failing and confirming, in the same way on every screen.

import { CallError } from "../api.js";
import { button } from "./controls.js";
import { div, h, hint, paragraph, put } from "./dom.js";

export const SLOW_MS = 200;
const ADVICE = {
  UNKNOWN_KEY: "Remove that key, or choose one of the suggestions.",
  UNKNOWN_SET: "Choose another set, or create it under Sets.",
};

/** Hears of the failures that no one screen can mend: no server, or no valid token. */
export const outages = new EventTarget();

/** What to show for an error. `again` repeats whatever failed. */
export function failure(error, again) {
  if (!(error instanceof CallError)) reportError(error);
  if (error.code === "gone" || error.code === "unauthenticated") {
    outages.dispatchEvent(new CustomEvent("outage", { detail: error }));
  }
  const mayPass = again && !["invalid_argument", "not_found"].includes(error.code);
  const advice = ADVICE[error.reason] ?? (mayPass ? "" : "Change what you asked, or go back.");
  return h(
    "div",
    { class: "problem", role: "alert" },
    paragraph(error.message),
    advice && paragraph(advice),
    mayPass && button("Try again", again),
  );
}

const latest = new WeakMap();

/** Fills an element with what `work` gives, unless a later load of it has begun by then. */
export async function load(element, what, work) {
  const turn = {};
  const isLatest = () => latest.get(element) === turn;
  latest.set(element, turn);
  element.setAttribute("aria-busy", "true");
  // What was there stays for a moment, so that a quick answer does not flicker.
  const waiting = () => isLatest() && put(element, hint(`Loading ${what}. Wait a moment…`));
  const timer = setTimeout(waiting, SLOW_MS);
  let content;
  try {
    content = await work();
  } catch (error) {
    content = isLatest() && failure(error, () => load(element, what, work));
  }
  clearTimeout(timer);
  if (!isLatest()) return;
  put(element, content);
  element.removeAttribute("aria-busy");
}

/** A new element, which loads its own content. */
export function loading(what, work) {
  const element = h("div");
  load(element, what, work);
  return element;
}

/** Runs a write, and says in `element` how it went. What the user typed is left alone. */
export async function attempt(element, write) {
  put(element, hint("Saving. Wait a moment…"));
  try {
    put(element, h("p", { class: "done" }, await write()));
  } catch (error) {
    put(element, failure(error));
  }
}

/** Resolves to whether the user agreed. */
export function confirmed(question, detail, verb) {
  const title = h("h2", { id: "question" }, question);
  const cancel = button("Cancel", () => dialog.close(), { autofocus: true });
  const agree = button(verb, () => dialog.close("yes"), { class: "danger" });
  const answers = div("row", cancel, agree);
  const dialog = h("dialog", { "aria-labelledby": "question" }, title, detail, answers);
  document.body.append(dialog);
  dialog.showModal();
  const leave = () => dialog.close();
  addEventListener("hashchange", leave);
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      removeEventListener("hashchange", leave);
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
