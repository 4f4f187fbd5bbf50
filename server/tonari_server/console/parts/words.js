// Text, numbers and attributes' values, as they are shown.

import { h } from "./dom.js";

/** Users' text, kept from reordering what is around it. */
export const text = (value) => h("bdi", {}, value);

export const count = (number = 0) => Number(number).toLocaleString("en");
export const plural = (number, noun) =>
  `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
export const short = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });

export const spelt = (value) => (Array.isArray(value) ? value.join(", ") : String(value ?? ""));
