// The form of a query's options: filters, boosts, pins, sets, and how the page is shaped.

import { button, field, form, named, select } from "../parts/controls.js";
import { div, h, hint } from "../parts/dom.js";
import { loading } from "../parts/states.js";
import { boostRule, firstBoost } from "./boosts.js";
import { pinsOf, rules } from "./query.js";
import { filterRule, isBlank, pinRule } from "./rules.js";

const SET_KINDS = ["exclude_set", "allow_set"];
const METRICS = ["cosine", "dot", "euclidean"];
const PAGE_SETTINGS = ["topn", "strategy", "metric", "group_by", "group_size", "diversity"];
/** The parameters that the form stands for. */
export const OPTIONS = ["filter", "boost", "now", "pin", ...SET_KINDS, ...PAGE_SETTINGS];

/** `onChange` gets those parameters, as pairs. */
export function optionsForm(index, query, onChange) {
  const attributes = (...types) =>
    [...index.types].filter(([, type]) => !types.length || types.includes(type)).map(([it]) => it);
  const made = [];
  const settings = new Map();
  const sets = SET_KINDS.flatMap((it) => query.getAll(it).map((name) => [it, name]));

  function report() {
    const filled = made.filter((it) => it.read()).map((it) => [it.kind, JSON.stringify(it.read())]);
    const set = [...settings]
      .filter(([, [control, usual]]) => control.value !== usual && !isBlank(control))
      .map(([name, [control]]) => [name, control.value]);
    onChange([...filled, ...sets, ...set]);
  }

  /** `refocus` moves the focus once the rule has been removed. */
  function ruleElement(make, name, given, refocus) {
    const rule = make(index, name, given, () => {
      made.splice(made.indexOf(rule), 1);
      rule.element.remove();
      refocus();
      report();
    });
    made.push(rule);
    return rule.element;
  }

  function pinList() {
    const heading = h("h3", { tabindex: -1 }, "Pins");
    const pin = ({ key, rank }) => ruleElement(pinRule, key, [key, rank], () => heading.focus());
    return [
      heading,
      pinsOf(query).map(pin),
      hint("To add one, press Pin on a result, or after typing a key."),
    ];
  }

  function ruleList(kind, title, make, first) {
    const names = attributes();
    const list = h("div");
    const add = (name, given) => list.append(ruleElement(make, name, given, () => adder.focus()));
    // Arrow keys change a closed list's value, so choosing an attribute does not yet add it.
    const choice = select(named(names), null, {
      "aria-label": `Attribute for a new ${kind}`,
      onchange: (event) => event.stopPropagation(),
    });
    const addChosen = () => {
      const isTaken =
        kind === "boost" && made.some((it) => it.kind === kind && it.name === choice.value);
      if (!isTaken) add(choice.value, first(choice.value));
      report();
    };
    const adder = button(`Add ${kind}`, addChosen, { disabled: !names.length });
    for (const given of rules(query, kind)) add(given[0], given);
    return [
      h("h3", {}, title),
      list,
      names.length
        ? div("pair", choice, adder)
        : hint(`No attribute suits a ${kind}. Build with --items to add some.`),
    ];
  }

  function setting(name, label, usual, make) {
    const control = make(query.get(name) ?? usual);
    settings.set(name, [control, usual]);
    return field(label, control);
  }

  function setChoice(kind, label, names) {
    const chosen = query.getAll(kind);
    const choices = [["", "none"], ...named([...new Set([...chosen, ...names])])];
    const control = select(choices, chosen[0], {
      onchange({ target }) {
        const others = sets.filter(([it]) => it !== kind);
        sets.splice(0, sets.length, ...others, ...(target.value ? [[kind, target.value]] : []));
      },
    });
    // Only a link can name several.
    if (chosen.length > 1) {
      control.add(h("option", { disabled: true }, chosen.join(" and ")));
      control.selectedIndex = choices.length;
    }
    return field(label, control);
  }

  const number = (limits) => (value) => h("input", { type: "number", value, ...limits });
  const choose = (choices) => (value) => select(choices, value);
  const groups = attributes("text", "integer", "number", "boolean");
  // A link may hold a time, which a date box would drop.
  const date = (value) => h("input", { type: /^(\d{4}-\d\d-\d\d)?$/.test(value) && "date", value });
  // The server judges the values, and says what is wrong with one.
  return form(
    report,
    { onchange: report, novalidate: true },
    ruleList("filter", "Filters", filterRule, () => undefined),
    ruleList("boost", "Boosts", boostRule, (name) => firstBoost(index, name)),
    div("present", setting("now", "Count ages as of (today if blank)", "", date)),
    pinList(),
    h("h3", {}, "Key sets"),
    loading("the sets", async () => {
      const names = Object.keys(await index.setSizes()).sort();
      if (!names.length && !sets.length) return hint("There are none yet. See the screen Sets.");
      return div(
        "pair",
        setChoice("exclude_set", "Exclude the set", names),
        setChoice("allow_set", "Allow only the set", names),
      );
    }),
    h("h3", {}, "The page"),
    div(
      "pair",
      setting("topn", "Results", "10", number({ min: 1 })),
      setting("metric", "Metric", index.info.metric, choose(named(METRICS))),
      setting("strategy", "Strategy", "mean", choose(named(["mean", "best"]))),
      setting("diversity", "Diversity, 0 to 1", "0", number({ min: 0, max: 1, step: 0.05 })),
      groups.length > 0 && [
        setting("group_by", "Group by", "", choose([["", "nothing"], ...named(groups)])),
        setting("group_size", "Most of a group", "1", number({ min: 1 })),
      ],
    ),
  );
}
