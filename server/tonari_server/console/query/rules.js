// The controls of one filter, made to suit its attribute, or of one pin.

import { booleanChoices, button, select } from "../parts/controls.js";
import { div, h, small } from "../parts/dom.js";
import { loading } from "../parts/states.js";
import { count, spelt, text } from "../parts/words.js";

const PRESENCE = [
  ["exists", "has a value"],
  ["missing", "has no value"],
];
const EQUALITY = [
  ["is", "is"],
  ["not", "is not"],
];
const NUMERIC = [["lte", "at most"], ["gte", "at least"], ...EQUALITY, ...PRESENCE];
const DATES = [["gte", "from"], ["lt", "before"], ...PRESENCE];
const OPERATORS = {
  text: [...EQUALITY, ["match", "has the words"], ...PRESENCE],
  tags: [["is", "include"], ["not", "do not include"], ["match", "have the words"], ...PRESENCE],
  boolean: [["is", "is"], ...PRESENCE],
  integer: NUMERIC,
  number: NUMERIC,
};

let lists = 0;

export function suggestionsOf(values) {
  const options = values.map((it) => h("option", { value: it.value }, count(it.count)));
  return h("datalist", { id: `values-${++lists}` }, options);
}

export const areDates = (values = []) =>
  values.length > 0 && values.every((it) => /^\d{4}-\d\d-\d\d/.test(it.value));

/** While a year is being typed, a date box reports 0002, 0020 and 0202. */
export const isBlank = ({ type, value }) => value === "" || (type === "date" && value < "1");

export const rangeOf = ({ lowest, highest }) =>
  lowest !== undefined && `From ${spelt(lowest)} to ${spelt(highest)}`;

/**
 * `read` gives the rule as the URL holds it, or nothing while the value is blank.
 * `given` is one such, from the URL, and it stands until the user changes the controls.
 */
export function rule(kind, name, given, onRemove, build) {
  let read = () => given;
  const body = loading(`the values of ${name}`, async () => {
    const [controls, reader] = await build();
    body.addEventListener("change", () => (read = reader));
    return controls;
  });
  const label = `Remove the ${kind} ${name}`;
  const remove = button("×", onRemove, { class: "quiet", "aria-label": label });
  const element = h("fieldset", { class: "rule" }, h("legend", {}, text(name)), remove, body);
  return { kind, name, element, read: () => read() };
}

export const filterRule = (index, name, given, onRemove) =>
  rule("filter", name, given, onRemove, async () => {
    const type = index.types.get(name);
    const summary = await index.call("SummariseAttribute", { name });
    const { values = [] } = summary;
    const isNumeric = OPERATORS[type] === NUMERIC;
    const [, chosen, value] = given ?? [];
    const choices = areDates(values) && type === "text" ? DATES : OPERATORS[type];
    // A link may hold a test that the list does not offer.
    const other = chosen && !choices.some(([it]) => it === chosen) ? [[chosen, chosen]] : [];
    const selected = chosen === "exists" && !value ? "missing" : chosen;
    const operator = select([...choices, ...other], selected, {
      "aria-label": `Test of ${name}`,
      onchange: fit,
    });
    const labelled = { "aria-label": `Value of ${name}` };
    const shown = chosen === "exists" ? "" : String(value ?? "");
    const list = suggestionsOf(values);
    const input =
      type === "boolean"
        ? select(booleanChoices("choose"), shown, labelled)
        : h("input", {
            ...labelled,
            value: shown,
            type: isNumeric ? "number" : choices === DATES ? "date" : "text",
            step: isNumeric && "any",
            list: choices !== DATES && values.length > 0 && list.id,
          });
    const examples = values.slice(0, 3).map((it) => it.value);
    const about = examples.length
      ? small("Such as ", text(examples.join(", ")))
      : small(isNumeric && rangeOf(summary));

    function fit() {
      input.hidden = PRESENCE.some(([it]) => it === operator.value);
    }

    function read() {
      if (input.hidden) return [name, "exists", operator.value === "exists"];
      if (isBlank(input)) return undefined;
      const parse = isNumeric ? Number : type === "boolean" ? JSON.parse : String;
      return [name, operator.value, parse(input.value)];
    }

    fit();
    return [[div("pair", operator, input), list, about], read];
  });

export const pinRule = (index, key, given, onRemove) =>
  rule("pin", key, given, onRemove, async () => {
    const title = (await index.titles([key])).get(key);
    const labelled = { "aria-label": `Rank of ${key}` };
    const rank = h("input", { type: "number", min: 1, value: given[1], ...labelled });
    const read = () => (rank.value === "" ? undefined : [key, Number(rank.value)]);
    return [[h("label", { class: "pair" }, "At rank", rank), title && small(text(title))], read];
  });
