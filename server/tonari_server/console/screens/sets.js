// Sets: list, read and edit the named key sets.

import { go, linkTo } from "../address.js";
import { MAX_SETS } from "../api.js";
import { button, field, form } from "../parts/controls.js";
import { badge, div, h, hint, link, panel, paragraph, put, small } from "../parts/dom.js";
import { picker } from "../parts/picker.js";
import { attempt, confirmed, load } from "../parts/states.js";
import { count, plural, text } from "../parts/words.js";

const MAX_SHOWN = 100;
// A set is read whole, so a larger one is read only on request.
const MAX_UNASKED = 50_000;

const linesOf = (box) =>
  box.value
    .split("\n")
    .map((it) => it.trim())
    .filter(Boolean);

export function sets(index) {
  const list = h("div"),
    detail = h("div");
  const prefix = h("input", { type: "search", oninput: listSets });
  let chosen = null;

  function listSets() {
    return load(list, "the sets", async () => {
      const sizes = await index.setSizes(prefix.value);
      const names = Object.keys(sizes).sort();
      if (!names.length && prefix.value) return hint("No set's name starts so. Type less of it.");
      if (!names.length) {
        const advice = index.mayWrite ? "Create one below." : "A write token can create one.";
        return hint("There are no sets yet. ", advice);
      }
      const line = (name) => {
        const marks = { id: `set-${name}`, "aria-current": name === chosen && "true" };
        const opener = link(linkTo("sets", { name }), text(name), marks);
        return h("li", { class: "row" }, opener, small(plural(sizes[name], "key")));
      };
      return [
        h("ul", { class: "lines" }, names.map(line)),
        names.length === MAX_SETS &&
          hint("There may be more. Type the start of a name to find one."),
      ];
    });
  }

  function update(params) {
    chosen = params.get("name");
    listSets();
    put(detail, chosen === null ? invitation() : setPanel(index, chosen, listSets));
  }

  const all = panel("All sets", field("Names that start with", prefix), list);
  const element = div("with-side", div("stack", all, index.mayWrite && newSet(index)), detail);
  return { element, update };
}

function invitation() {
  const about = "A set is a named list of keys that queries can exclude, or keep to. ";
  return panel("Key sets", hint(about, "Choose one to see its keys."));
}

function newSet(index) {
  const name = h("input", { required: true }),
    outcome = h("div", { role: "status" });
  const create = () =>
    attempt(outcome, async () => {
      // An update that adds nothing, so a set of that name would keep its keys.
      await index.call("UpdateSet", { name: name.value });
      go(linkTo("sets", { name: name.value }));
      name.value = "";
      return "The set is ready for keys.";
    });
  const naming = form(create, { class: "picker" }, field("Name", name), h("button", {}, "Create"));
  return panel("A new set", naming, outcome);
}

function setPanel(index, name, onChange) {
  const members = h("div"),
    shown = h("div"),
    outcome = h("div", { role: "status" });
  const wanted = h("input", { type: "search", oninput: show });
  let keys = [],
    isWanted = false;

  function read() {
    return load(members, "the set", async () => {
      const sizes = await index.setSizes(name);
      if (!isWanted && Number(sizes[name]) > MAX_UNASKED) {
        return [
          hint(`It has ${plural(sizes[name], "key")}, and reading them may take a while.`),
          button("Read the keys", () => (isWanted = true) && read()),
        ];
      }
      keys = ((await index.call("GetSet", { name })).keys ?? []).reverse();
      if (!keys.length) return hint("This set is empty. ", index.mayWrite && "Add a key above.");
      await show();
      return [field(`Search its ${plural(keys.length, "key")}, newest first`, wanted), shown];
    });
  }

  function show() {
    return load(shown, "the keys", async () => {
      const matches = keys.filter((it) => it.includes(wanted.value));
      const some = matches.slice(0, MAX_SHOWN);
      const [known, titles] = await Promise.all([index.resolve(some), index.titles(some)]);
      const line = (key, at) => {
        const words =
          known[at] === null
            ? [text(key), badge("not in the index")]
            : [link(linkTo("items", { key }), text(key)), small(titles.get(key))];
        const marks = { id: `remove-${at}`, class: "quiet last", "aria-label": `Remove ${key}` };
        const remover = index.mayWrite && button("Remove", () => change({ remove: [key] }), marks);
        return h("li", { class: "row member" }, h("span", {}, words), remover);
      };
      return [
        h("ul", { class: "lines" }, some.map(line)),
        !some.length && hint("No key holds that text. Type less of it."),
        matches.length > MAX_SHOWN &&
          hint(`${count(matches.length - MAX_SHOWN)} more. Search to see them.`),
      ];
    });
  }

  const change = (how, after) =>
    attempt(outcome, async () => {
      const { size = 0 } = await index.call("UpdateSet", { name, ...how });
      after?.();
      await Promise.all([read(), onChange()]);
      return `The set now has ${plural(size, "key")}.`;
    });

  async function remove() {
    const warning = paragraph(
      "Queries that name ",
      text(name),
      " will fail. This cannot be undone.",
    );
    if (!(await confirmed("Delete this set?", warning, "Delete"))) return;
    await attempt(outcome, async () => {
      await index.call("UpdateSet", { name, action: "SET_ACTION_DELETE" });
      go(linkTo("sets"));
    });
  }

  const several = h("textarea", { rows: 4, required: true });
  const addSeveral = () => change({ add: linesOf(several) }, () => (several.value = ""));
  const controls = [field("One key on each line", several), h("button", {}, "Add them")];
  const adder = form(addSeveral, { class: "picker" }, controls);
  read();
  return panel(
    ["The set ", text(name)],
    h(
      "p",
      { class: "row" },
      link(linkTo("explore", { exclude_set: name }), "Explore without it"),
      link(linkTo("explore", { allow_set: name }), "Explore within it"),
      index.mayWrite && button("Delete the set", remove, { class: "danger last" }),
    ),
    index.mayWrite && [
      picker(index, { id: "member", label: "Key" }, [["Add", (key) => change({ add: [key] })]]),
      h("details", {}, h("summary", {}, "Add several keys"), adder),
    ],
    outcome,
    members,
  );
}
