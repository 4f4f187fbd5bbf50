// A query is the parameters of a URL. These turn it into options, and into other queries.

import { current, linkTo } from "../address.js";
import { CallError } from "../api.js";

/** The lists of keys. A key is in at most one. */
export const ROLES = { like: "Like", recent: "Recent", unlike: "Unlike", exclude: "Excluded" };

/** Why a page is empty. */
export const whyEmpty = ({ search }) =>
  search === undefined
    ? "No item is eligible. Remove a filter, a set or an exclusion."
    : "No eligible item has these words. Try others, or remove a filter, a set or an exclusion.";

/** Whether it asks for a user's page or a visitor's, which `recommend` gives. */
export const isPersonal = (query) => query.has("user") || query.has("recent");

export const isAsked = (query) =>
  isPersonal(query) || ["search", "like", "unlike", "boost"].some((it) => query.has(it));

/** A link to the query as `edit` changes it, from its first page. */
export function changed(query, edit) {
  const copy = new URLSearchParams(query);
  copy.delete("offset");
  edit(copy);
  return linkTo(current().screen, copy);
}

/** On a personal page, a key that is liked follows the history. */
export const withKey = (query, role, key) =>
  changed(query, (copy) => {
    for (const it of Object.keys(ROLES)) copy.delete(it, key);
    copy.append(role === "like" && isPersonal(query) ? "recent" : role, key);
  });

/** Each pin is [key, rank], as JSON. Damaged ones are left out here, and refused by `optionsOf`. */
export function pinsOf(query) {
  return query.getAll("pin").flatMap((spelling) => {
    try {
      const [key, rank] = JSON.parse(spelling);
      return typeof key === "string" && typeof rank === "number" ? [{ key, rank, spelling }] : [];
    } catch {
      return [];
    }
  });
}

/** The key takes the first free rank, unless it is pinned already. */
export const withPin = (query, key) =>
  changed(query, (copy) => {
    const pins = pinsOf(query);
    let rank = 1;
    while (pins.some((it) => it.rank === rank)) rank++;
    if (!pins.some((it) => it.key === key)) copy.append("pin", JSON.stringify([key, rank]));
  });

/** It keeps the options, and starts afresh with the inputs. */
export const goingTo = (query, role, key) =>
  changed(query, (copy) => {
    for (const it of [...Object.keys(ROLES), "user", "search"]) copy.delete(it);
    copy.set(role, key);
  });

/** Filters and boosts are each [attribute, operator, value], as JSON. Recency adds a half-life. */
export function rules(query, kind) {
  return query.getAll(kind).map((spelling) => {
    try {
      const [name, operator, ...values] = JSON.parse(spelling);
      if (typeof name === "string" && typeof operator === "string")
        return [name, operator, ...values];
    } catch {
      // Reported below.
    }
    throw new CallError("invalid_argument", `This link has a damaged ${kind}: ${spelling}`);
  });
}

function boostOf([name, form, value, halfLife]) {
  if (form === "recent") return [name, { recent: value, half_life: halfLife }];
  return [name, form === "log" || form === "values" ? { [form]: value } : value];
}

function ranksOf(query) {
  const pins = pinsOf(query);
  if (pins.length < query.getAll("pin").length) {
    throw new CallError("invalid_argument", "This link has a damaged pin.");
  }
  for (const { key, rank } of pins) {
    if (Number.isInteger(rank) && rank >= 1 && rank < 2 ** 31) continue;
    const message = `“${key}” is pinned at ${rank}. A rank is a place on the page: 1, 2, 3 and so on.`;
    throw new CallError("invalid_argument", message);
  }
  return pins.length ? Object.fromEntries(pins.map((it) => [it.key, it.rank])) : undefined;
}

/** The query's arguments, under their names in Python. Those at their defaults are left out. */
export function optionsOf(query) {
  const list = (name) => (query.has(name) ? query.getAll(name) : undefined);
  const word = (name) => query.get(name) ?? undefined;
  const number = (name) => {
    if (!query.has(name)) return undefined;
    if (Number.isFinite(Number(query.get(name)))) return Number(query.get(name));
    throw new CallError("invalid_argument", `In this link, ${name} is not a number.`);
  };
  const conditions = rules(query, "filter").map(([name, operator, value]) => ({
    [name]: operator === "is" ? value : { [operator]: value },
  }));
  const boosts = rules(query, "boost");
  const options = {
    search: word("search"),
    user: word("user"),
    recent: list("recent"),
    repeat: (isPersonal(query) && word("repeat") === "true") || undefined,
    positive: list("like"),
    negative: list("unlike"),
    topn: number("topn"),
    offset: number("offset"),
    exclude: list("exclude"),
    exclude_sets: list("exclude_set"),
    allow_sets: list("allow_set"),
    where: conditions.length > 1 ? { $and: conditions } : conditions[0],
    boost: boosts.length ? Object.fromEntries(boosts.map(boostOf)) : undefined,
    now: boosts.some(([, form]) => form === "recent") ? word("now") : undefined,
    pin: ranksOf(query),
    strategy: word("strategy"),
    metric: word("metric"),
    group_by: word("group_by"),
    group_size: query.has("group_by") ? number("group_size") : undefined,
    diversity: number("diversity"),
  };
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}

/** The RPC that answers these options, and its request. */
export function requestOf({ user, recent, repeat, ...options }) {
  const query = messageOf(options);
  if (user === undefined && !recent) return ["MostSimilar", { query }];
  return ["Recommend", { user, recent, repeat, query }];
}

/** The same as the API's message Query. */
function messageOf({ positive, negative, strategy, allow, ...rest }) {
  const inputs = (keys) => keys?.map((key) => ({ key }));
  return {
    positive: inputs(positive),
    negative: inputs(negative),
    strategy: strategy && `STRATEGY_${strategy.toUpperCase()}`,
    allow: allow && { keys: allow },
    ...rest,
  };
}
