// Items: see one item, change its attributes, or delete it.

import { go, linkTo } from "../address.js";
import {
  button,
  facts,
  field,
  form,
  h,
  hint,
  panel,
  put,
  select,
  spelt,
  text,
} from "../parts/dom.js";
import { picker } from "../parts/picker.js";
import { attempt, confirmed, load } from "../parts/states.js";

export function items(index) {
  const detail = h("div"),
    outcome = h("div", { role: "status" });

  const show = (asked) =>
    load(detail, "the item", async () => {
      const [key] = await index.resolve([asked]);
      if (key === null) {
        return panel(
          "No such item",
          h(
            "p",
            {},
            "The index has no key ",
            text(asked),
            ". Type another above, or choose a suggestion.",
          ),
        );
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
        h("p", {}, h("a", { href: linkTo("explore", { like: key }) }, "Explore its neighbours")),
        !values.size && hint("This index has no attributes. Build it with --items to add some."),
        index.mayWrite && index.info.live
          ? editor(index, key, values, write)
          : [
              facts(
                [...index.types.keys()].map((it) => [
                  text(it),
                  text(spelt(values.get(it)) || "none"),
                ]),
              ),
              index.mayWrite && hint("To change items here, build the index with --live."),
            ],
      );
    });

  function update(params) {
    put(outcome);
    if (params.has("key")) show(params.get("key"));
    else
      load(detail, "", () =>
        panel("Choose an item", hint("Type its key above to see its attributes.")),
      );
  }

  const element = h(
    "div",
    { class: "stack column" },
    h(
      "div",
      { class: "panel" },
      picker(index, { id: "item", label: "Key" }, [
        ["Show", (key) => go(linkTo("items", { key }))],
      ]),
    ),
    outcome,
    detail,
  );
  return { element, update };
}

function control(type, value) {
  if (type === "tags") {
    // A tag with a line break would be saved as two.
    const readonly = value.some((it) => /[\r\n]/.test(it));
    return h("textarea", { rows: 3, readonly }, value.join("\n"));
  }
  const shown = String(value ?? "");
  if (type === "boolean")
    return select(
      [
        ["", "none"],
        ["true", "true"],
        ["false", "false"],
      ],
      shown,
    );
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
    const list = h(
      "ul",
      {},
      edited.map(({ name, before, input }) =>
        h(
          "li",
          {},
          text(name),
          ": from ",
          text(before || "none"),
          " to ",
          text(input.value || "none"),
        ),
      ),
    );
    if (!edited.length || !(await confirmed("Change this item?", list, "Change"))) return;
    const changes = Object.fromEntries(
      edited.map((it) => [it.name, written(it.type, it.input.value)]),
    );
    await write(
      "UpdateAttributes",
      { items: [{ key, attributes: { values: changes } }] },
      "Saved.",
    );
  }

  async function remove() {
    const warning = h("p", {}, text(key), " will leave every page. This cannot be undone.");
    if (await confirmed("Delete this item?", warning, "Delete")) {
      await write("DeleteItems", { keys: [key] }, "Deleted.");
    }
  }

  const about = (type) => (type === "tags" ? "tags, one on each line" : type);
  return form(
    save,
    {},
    h(
      "div",
      { class: "halves" },
      fields.map(({ name, type, input }) =>
        field([text(name), " ", h("small", {}, `(${about(type)})`)], input),
      ),
    ),
    unchanged,
    h(
      "p",
      { class: "row" },
      fields.length > 0 && h("button", { id: "save", class: "primary" }, "Save"),
      button("Delete the item", remove, { class: "danger last" }),
    ),
  );
}
