// The query as Python and as curl, to copy.

import { base, token, urlOf } from "../api.js";
import { button } from "../parts/controls.js";
import { announce, div, h, panel, put } from "../parts/dom.js";
import { requestOf } from "./query.js";

function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  // JSON's strings and numbers are also Python's.
  if (typeof value !== "object") return JSON.stringify(value);
  const pairs = Object.entries(value).map(([name, it]) => `${literal(name)}: ${literal(it)}`);
  return `{${pairs.join(", ")}}`;
}

const shellWord = (word) => `'${word.replaceAll("'", "'\\''")}'`;

// Both read the token from the environment, so that the code is safe to pass on.
const LANGUAGES = {
  Python(name, options) {
    const secret = token.get() ? ', token=os.environ["TONARI_TOKEN"]' : "";
    const { search: text, ...rest } = options;
    const usual = text === undefined ? "most_similar" : "search";
    const method = requestOf(options)[0] === "Recommend" ? "recommend" : usual;
    const given = method === "search" ? { text, ...rest } : options;
    return [
      `${secret && "import os\n\n"}from tonari import Client\n`,
      `with Client(${literal(base.slice(0, -1))}, ${literal(name)}${secret}) as client:`,
      `    page = client.${method}(`,
      ...Object.entries(given).map(([option, value]) => `        ${option}=${literal(value)},`),
      "    )",
      "print(page)",
    ].join("\n");
  },
  curl(name, options) {
    const [rpc, request] = requestOf(options);
    return [
      `curl ${shellWord(urlOf(rpc))}`,
      "-H 'content-type: application/json'",
      token.get() && '-H "authorization: Bearer $TONARI_TOKEN"',
      `-d ${shellWord(JSON.stringify({ index: name, ...request }))}`,
    ]
      .filter(Boolean)
      .join(" \\\n  ");
  },
};

export function codePanel(index, options) {
  const shown = h("div");
  const copy = async (language) => {
    const code = LANGUAGES[language](index.name, options);
    const block = h("pre", {}, code),
      outcome = h("p", { class: "done" });
    put(shown, block, outcome);
    try {
      await navigator.clipboard.writeText(code);
      outcome.textContent = "Copied.";
    } catch {
      // Browsers lend the clipboard only to pages on HTTPS or loopback.
      getSelection().selectAllChildren(block);
      outcome.textContent = "The code is selected. Copy it with the keyboard or the menu.";
    }
    announce(outcome.textContent);
  };
  const buttons = Object.keys(LANGUAGES).map((it) => button(`Copy as ${it}`, () => copy(it)));
  return panel("This query as code", div("row", buttons), shown);
}
