// Forms and their controls.

import { h } from "./dom.js";

export const button = (label, onclick, more = {}) =>
  h("button", { type: "button", onclick, ...more }, label);

export const field = (label, control) =>
  h("label", { class: "field" }, h("span", {}, label), control);

/** `choices` are pairs of a value and its label. */
export function select(choices, chosen, more = {}) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", more, choices.map(option));
}

/** Choices whose labels are their values. */
export const named = (names) => names.map((it) => [it, it]);

/** `blank` is the label of the choice of neither. */
export const booleanChoices = (blank) => [["", blank], ...named(["true", "false"])];

export function form(onsubmit, attributes, ...children) {
  const submit = (event) => {
    event.preventDefault();
    onsubmit(event);
  };
  return h("form", { ...attributes, onsubmit: submit }, children);
}
