// What the console shows is in the URL's fragment, as in #explore?like=king&exclude=kings.
// A fragment never goes to the server, so a query has no limit on its length and is in no log.

export function current() {
  const [, screen, rest] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { screen: screen || "explore", params: new URLSearchParams(rest) };
}

/** A link to a screen of the current index. `pairs` are as URLSearchParams takes them. */
export function linkTo(screen, pairs = []) {
  const params = new URLSearchParams(pairs);
  const index = current().params.get("index");
  if (index !== null && !params.has("index")) params.set("index", index);
  return `#${screen}${params.size ? `?${params}` : ""}`;
}

export function go(link) {
  location.hash = link;
}
