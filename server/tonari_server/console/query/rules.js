// The controls of one filter or one boost, made to suit its attribute.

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
  text: [...EQUALITY, ...PRESENCE],
  tags: [["is", "include"], ["not", "do not include"], ...PRESENCE],
  boolean: [["is", "is"], ...PRESENCE],
  integer: NUMERIC,
  number: NUMERIC,
};
const FORMS = [
  ["log", "ln(1 + value) times"],
  ["linear", "value times"],
];

let lists = 0;

const rangeOf = ({ lowest, highest }) =>
  lowest !== undefined && `From ${spelt(lowest)} to ${spelt(highest)}`;

/**
 * `read` gives [attribute, operator, value], or nothing while the value is blank.
 * `given` is one such, from the URL, and it stands until the user changes the controls.
 */
function rule(kind, name, given, onRemove, build) {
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
    const isDate = values.length > 0 && values.every((it) => /^\d{4}-\d\d-\d\d/.test(it.value));
    const [, chosen, value] = given ?? [];
    const choices = isDate && type === "text" ? DATES : OPERATORS[type];
    // A link may hold a test that the list does not offer.
    const other = chosen && !choices.some(([it]) => it === chosen) ? [[chosen, chosen]] : [];
    const selected = chosen === "exists" && !value ? "missing" : chosen;
    const operator = select([...choices, ...other], selected, {
      "aria-label": `Test of ${name}`,
      onchange: fit,
    });
    const labelled = { "aria-label": `Value of ${name}` };
    const shown = chosen === "exists" ? "" : String(value ?? "");
    const suggestions = values.map((it) => h("option", { value: it.value }, count(it.count)));
    const list = h("datalist", { id: `values-${++lists}` }, suggestions);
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
      // While a year is being typed, a date box reports 0002, 0020 and 0202.
      if (input.value === "" || (choices === DATES && input.value < "1")) return undefined;
      const parse = isNumeric ? Number : type === "boolean" ? JSON.parse : String;
      return [name, operator.value, parse(input.value)];
    }

    fit();
    return [[div("pair", operator, input), list, about], read];
  });

export const boostRule = (index, name, given, onRemove) =>
  rule("boost", name, given, onRemove, async () => {
    const summary = await index.call("SummariseAttribute", { name });
    const form = select(FORMS, given[1], { "aria-label": `Form of the boost ${name}` });
    const labelled = { "aria-label": `Weight of ${name}` };
    const weight = h("input", { type: "number", step: "any", value: given[2], ...labelled });
    const read = () => (weight.value === "" ? undefined : [name, form.value, Number(weight.value)]);
    return [[div("pair", form, weight), small(rangeOf(summary))], read];
  });
