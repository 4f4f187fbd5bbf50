// The console's frame: which screen is shown, of which index, and what stands in when none can be.

import { current, go, linkTo } from "./address.js";
import { Index, call, token } from "./api.js";
import { button, field, form, named, select } from "./parts/controls.js";
import { badge, div, h, hint, link, listOf, panel, paragraph, put, small } from "./parts/dom.js";
import { SLOW_MS, failure, outages } from "./parts/states.js";
import { plural, text } from "./parts/words.js";
import { check } from "./screens/check.js";
import { explore } from "./screens/explore.js";
import { items } from "./screens/items.js";
import { sets } from "./screens/sets.js";
import { watch } from "./screens/watch.js";

const RETRY_MS = 2_000;
// Each makes an `element`. It may also take the URL's parameters by `update`, and need a `close`.
const SCREENS = new Map(Object.entries({ explore, check, watch, sets, items }));
const ASKING = ["explore", "check"];

const top = document.getElementById("top"),
  main = document.getElementById("screen");
const titleOf = (name) => name[0].toUpperCase() + name.slice(1);

let server,
  shown,
  turn = 0,
  retry;
// The last query of each index, so that a look at another screen does not lose it.
const queries = new Map();

function display(title, ...content) {
  shown?.close?.();
  shown = undefined;
  document.title = `${title} · Tonari`;
  put(main, h("h1", { class: "unseen" }, title), content);
}

function header(name, index) {
  const tab = (it) => {
    const href = linkTo(it, ASKING.includes(it) ? queries.get(index.name) : []);
    return link(href, titleOf(it), { id: `to-${it}`, "aria-current": it === name && "page" });
  };
  const switching = ({ target }) => go(linkTo(name, { index: target.value }));
  const labelled = { id: "index", "aria-label": "Index", onchange: switching };
  const size = small();
  if (index) {
    index.onRefresh = () => put(size, plural(index.info.count, "item"));
    index.onRefresh();
  }
  const signOut = () => {
    token.forget();
    askForToken();
  };
  put(
    top,
    button("Skip to the content", () => main.focus(), { class: "skip" }),
    h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Tonari"),
    index && [
      h("nav", { "aria-label": "Screens" }, [...SCREENS.keys()].map(tab)),
      div(
        "row last",
        server.names.length > 1
          ? select(named(server.names), index.name, labelled)
          : h("b", {}, text(index.name)),
        size,
        !index.mayWrite && badge("read only"),
        token.get() && button("Forget the token", signOut, { class: "quiet" }),
      ),
    ],
  );
}

async function route() {
  const mine = ++turn,
    { screen: name, params } = current();
  const waiting = hint("Loading the index. Wait a moment…");
  const timer = setTimeout(() => mine === turn && main.prepend(waiting), SLOW_MS);
  main.setAttribute("aria-busy", "true");
  clearTimeout(retry);
  try {
    if (!server) {
      const { mayWrite = false } = await call("GetAccess");
      server = { mayWrite, names: (await call("ListIndexes")).names };
    }
    const wanted = params.get("index") ?? server.names[0];
    if (!SCREENS.has(name) || !server.names.includes(wanted)) return lost();
    const isSame = shown?.name === name && shown.index.name === wanted;
    const index = isSame ? shown.index : new Index(wanted, server.mayWrite);
    await index.refresh();
    if (mine !== turn) return;
    if (!isSame || shown?.shape !== index.shape) {
      const screen = SCREENS.get(name)(index);
      display(`${titleOf(name)} ${wanted}`, screen.element);
      shown = { ...screen, name, index, shape: index.shape };
    }
    shown.address = location.hash;
    document.getElementById("gone")?.remove();
    if (ASKING.includes(name)) queries.set(wanted, params);
    header(name, shown.index);
    shown.update?.(params);
  } catch (error) {
    if (mine !== turn) return;
    if (["gone", "unauthenticated"].includes(error.code)) return onOutage(error);
    header();
    display("Error", failure(error, route));
  } finally {
    clearTimeout(timer);
    waiting.remove();
    if (mine === turn) main.removeAttribute("aria-busy");
  }
}

function lost() {
  const advice = "It names a screen or an index that this server does not have. Choose an index:";
  const links = server.names.map((index) => link(linkTo("explore", { index }), text(index)));
  header();
  display("Not found", panel("This link leads nowhere", hint(advice), listOf(links)));
}

function onOutage(error) {
  if (error.code === "gone") return awaitServer();
  const refusal = token.get() && "The server refused that token. Check it, and try again.";
  token.forget();
  // Several calls may fail at once, and the user may have begun to type.
  if (refusal || !document.getElementById("token")) askForToken(refusal);
}

function askForToken(refusal) {
  server = undefined;
  // A header can hold nothing else.
  const pattern = "\\s*[!-~]+\\s*";
  const input = h("input", { id: "token", type: "password", required: true, pattern });
  const submit = () => {
    token.set(input.value.trim());
    route();
  };
  const proceed = h("button", { class: "primary" }, "Continue");
  const request = panel(
    "This server needs a token",
    hint(
      "Paste a read token to look, or a write token to make changes too. Whoever runs the ",
      "server has them. It is kept only until this tab is closed.",
    ),
    refusal && h("p", { class: "problem", role: "alert" }, refusal),
    form(submit, { class: "picker" }, field("Token", input), proceed),
  );
  header();
  display("Token", div("column", request));
  input.focus();
}

/** The screen stays beneath the notice, with whatever was typed into it. */
function awaitServer() {
  if (!shown) {
    header();
    display("No server");
  }
  if (!document.getElementById("gone")) {
    const notice = paragraph(
      h("b", {}, "The server does not answer. "),
      "Check that tonari serve is running, and that you can reach it. ",
      "The console carries on by itself once it is back.",
    );
    main.prepend(h("div", { id: "gone", class: "problem", role: "alert" }, notice));
  }
  clearTimeout(retry);
  retry = setTimeout(async () => {
    try {
      await call("GetAccess");
    } catch (error) {
      if (error.code === "gone") return awaitServer();
    }
    document.getElementById("gone")?.remove();
    // It may have come back with other indexes or tokens. An edit in hand is kept.
    server = undefined;
    if (["items", "sets"].includes(shown?.name) && shown.address === location.hash) return;
    display("Tonari");
    route();
  }, RETRY_MS);
}

outages.addEventListener("outage", ({ detail }) => onOutage(detail));
addEventListener("hashchange", route);
route();
