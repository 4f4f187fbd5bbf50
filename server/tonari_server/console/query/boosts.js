// The controls of one boost, made to suit its attribute: by a number, by age, or by value.

import { field, select } from "../parts/controls.js";
import { div, h, put, small } from "../parts/dom.js";
import { text } from "../parts/words.js";
import { areDates, rangeOf, rule, suggestionsOf } from "./rules.js";

const FIRST_WEIGHT = 0.02;
const FORMS = [
  ["log", "ln(1 + value) times"],
  ["linear", "value times"],
];
const UNITS = [
  ["d", "days"],
  ["h", "hours"],
  ["m", "minutes"],
  ["s", "seconds"],
];

/** A new boost of a number applies at once. The others wait for a weight or a value. */
export function firstBoost(index, name) {
  const type = index.types.get(name);
  if (type === "text" || type === "tags") return undefined;
  return [name, type === "boolean" ? "linear" : "log", FIRST_WEIGHT];
}

export const boostRule = (index, name, given, onRemove) =>
  rule("boost", name, given, onRemove, async () => {
    const summary = await index.call("SummariseAttribute", { name });
    const isDate = index.types.get(name) === "text" && areDates(summary.values);
    const [, form, ...values] = given ?? [name, isDate ? "recent" : "values"];
    if (form === "recent") return recency(name, ...values);
    if (form === "values") return favoured(name, summary, ...values);
    return numeric(name, summary, form, ...values);
  });

const numberBox = (label, value) =>
  h("input", { type: "number", step: "any", value, "aria-label": label });

function numeric(name, summary, chosen, first) {
  const form = select(FORMS, chosen, { "aria-label": `Form of the boost ${name}` });
  const weight = numberBox(`Weight of ${name}`, first);
  const read = () => (weight.value === "" ? undefined : [name, form.value, Number(weight.value)]);
  return [[div("pair", form, weight), small(rangeOf(summary))], read];
}

function recency(name, first, halfLife = "7d") {
  const weight = numberBox(`Weight of ${name}`, first);
  const [, amount, chosen] = String(halfLife).match(/^(.*?)\s*([smhd]?)$/s);
  const length = numberBox(`Half-life of ${name}`, amount);
  const unit = select(UNITS, chosen, { "aria-label": `Unit of the half-life of ${name}` });
  const read = () =>
    weight.value === "" || length.value === ""
      ? undefined
      : [name, "recent", Number(weight.value), `${Number(length.value)}${unit.value}`];
  const controls = div("recency", field("Weight", weight), field("Half-life", length), unit);
  return [[controls, small("A new item gains the whole weight.")], read];
}

function favoured(name, { values = [], hasMore }, weights) {
  const known = new Set(values.map((it) => it.value));
  const list = suggestionsOf(values);
  const rows = [];
  const element = h("div", { class: "favoured", onchange: fit });
  const note = small();

  function add(value = "", first = 0.1) {
    const label = `Favoured value ${rows.length + 1} of ${name}`;
    const box = h("input", { value, list: list.id, placeholder: "Value", "aria-label": label });
    const weight = numberBox(`Weight ${rows.length + 1} of ${name}`, first);
    const typed = () => {
      // A box drops line breaks, and a stray space would match nothing.
      if (box.value === value.replace(/[\r\n]/g, "")) return value;
      return known.has(box.value) ? box.value : box.value.trim();
    };
    rows.push({ typed, weight });
    element.append(box, weight);
  }

  /** There is always a blank row for one more value. */
  function fit() {
    if (!rows.length || rows.at(-1).typed()) add();
    const absent = rows.map((it) => it.typed()).find((it) => it && !hasMore && !known.has(it));
    const examples = values.slice(0, 3).map((it) => it.value);
    if (absent) put(note, "No item has ", text(absent), ".");
    else put(note, examples.length > 0 && ["Such as ", text(examples.join(", "))]);
  }

  function read() {
    const sums = new Map();
    for (const { typed, weight } of rows) {
      const value = typed();
      if (value && weight.value) sums.set(value, (sums.get(value) ?? 0) + Number(weight.value));
    }
    return sums.size ? [name, "values", Object.fromEntries(sums)] : undefined;
  }

  for (const pair of Object.entries(weights ?? {})) add(...pair);
  fit();
  return [[element, list, note], read];
}
