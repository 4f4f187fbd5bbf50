// Items: see one item, change its attributes, or delete it.

import { go, linkTo } from "../address.js";
import { booleanChoices, button, field, form, select } from "../parts/controls.js";
import { div, facts, h, hint, link, listOf, panel, paragraph, put, small } from "../parts/dom.js";
import { picker } from "../parts/picker.js";
import { attempt, confirmed, load } from "../parts/states.js";
import { spelt, text } from "../parts/words.js";

export function items(index) {
  const detail = h("div"),
    outcome = h("div", { role: "status" });

  const show = (asked) =>
    load(detail, "the item", async () => {
      const [key] = await index.resolve([asked]);
      if (key === null) {
        const advice = "Type another above, or choose a suggestion.";
        return panel("No such item", paragraph("The index has no key ", text(asked), ". ", advice));
      }
      const [values] = await index.attributes([key]);
      const write = (rpc, request, said) =>
        attempt(outcome, async () => {
          await index.call(rpc, request);
          await Promise.all([show(asked), index.refresh()]);
          return said;
        });
      return panel(
        text(key),
        key !== asked && hint(text(asked), " is another name for this key."),
        paragraph(link(linkTo("explore", { like: key }), "Explore its neighbours")),
        !values.size && hint("This index has no attributes. Build it with --items to add some."),
        index.mayWrite && index.info.live
          ? editor(index, key, values, write)
          : viewer(index, values),
      );
    });

  function update(params) {
    put(outcome);
    if (params.has("key")) show(params.get("key"));
    else load(detail, "", invitation);
  }

  const open = (key) => go(linkTo("items", { key }));
  const chooser = picker(index, { id: "item", label: "Key" }, [["Show", open]]);
  const element = div("stack column", div("panel", chooser), outcome, detail);
  return { element, update };
}

const invitation = () => panel("Choose an item", hint("Find it above to see its attributes."));

function viewer(index, values) {
  const fact = (name) => [text(name), text(spelt(values.get(name)) || "none")];
  return [
    facts([...index.types.keys()].map(fact)),
    index.mayWrite && hint("To change items here, build the index with --live."),
  ];
}

function control(type, value) {
  if (type === "tags") {
    // A tag with a line break would be saved as two.
    const readonly = value.some((it) => /[\r\n]/.test(it));
    return h("textarea", { rows: 3, readonly }, value.join("\n"));
  }
  const shown = String(value ?? "");
  if (type === "boolean") return select(booleanChoices("none"), shown);
  if (type !== "text")
    return h("input", { type: "number", step: type === "number" && "any", value: shown });
  // An input would drop the line breaks.
  return shown.includes("\n") ? h("textarea", { rows: 3 }, shown) : h("input", { value: shown });
}

/** As the API's AttributeValue, in which no field at all clears the value. */
function written(type, typed) {
  if (typed === "") return {};
  if (type === "tags") return { tags: { values: [...new Set(typed.split("\n").filter(Boolean))] } };
  // As text, since a JavaScript number would round a long one.
  if (type === "integer" && /^-?\d+$/.test(typed)) return { integer: typed };
  return {
    [type]: type === "text" ? typed : type === "boolean" ? typed === "true" : Number(typed),
  };
}

function described({ name, before, input }) {
  return [text(name), ": from ", text(before || "none"), " to ", text(input.value || "none")];
}

function editor(index, key, values, write) {
  const fields = [...index.types].map(([name, type]) => {
    const input = control(type, values.get(name) ?? (type === "tags" ? [] : null));
    return { name, type, input, before: input.value };
  });
  const unchanged = h("div", { role: "status" });

  async function save() {
    // Only these are sent, so another writer's change to the rest stays.
    const edited = fields.filter((it) => it.input.value !== it.before);
    put(unchanged, !edited.length && hint("Nothing has changed. Edit a value first."));
    const list = listOf(edited.map(described));
    if (!edited.length || !(await confirmed("Change this item?", list, "Change"))) return;
    const changes = edited.map((it) => [it.name, written(it.type, it.input.value)]);
    const item = { key, attributes: { values: Object.fromEntries(changes) } };
    await write("UpdateAttributes", { items: [item] }, "Saved.");
  }

  async function remove() {
    const warning = paragraph(text(key), " will leave every page. This cannot be undone.");
    if (await confirmed("Delete this item?", warning, "Delete")) {
      await write("DeleteItems", { keys: [key] }, "Deleted.");
    }
  }

  const about = (type) => (type === "tags" ? "tags, one on each line" : type);
  const labelled = (it) => field([text(it.name), " ", small(`(${about(it.type)})`)], it.input);
  return form(
    save,
    {},
    div("halves", fields.map(labelled)),
    unchanged,
    h(
      "p",
      { class: "row" },
      fields.length > 0 && h("button", { id: "save", class: "primary" }, "Save"),
      button("Delete the item", remove, { class: "danger last" }),
    ),
  );
}
