// A query is the parameters of a URL. These turn it into options, and into other queries.

import { current, linkTo } from "../address.js";
import { CallError } from "../api.js";

/** The lists of keys. A key is in at most one. */
export const ROLES = { like: "Like", unlike: "Unlike", exclude: "Excluded" };

export const isAsked = (query) => ["like", "unlike", "user", "boost"].some((it) => query.has(it));

/** A link to the query as `edit` changes it, from its first page. */
export function changed(query, edit) {
  const copy = new URLSearchParams(query);
  copy.delete("offset");
  edit(copy);
  return linkTo(current().screen, copy);
}

export const withKey = (query, role, key) =>
  changed(query, (copy) => {
    for (const it of Object.keys(ROLES)) copy.delete(it, key);
    copy.append(role, key);
  });

/** It keeps the options, and starts afresh with the inputs. */
export const goingTo = (query, role, key) =>
  changed(query, (copy) => {
    for (const it of [...Object.keys(ROLES), "user"]) copy.delete(it);
    copy.set(role, key);
  });

/** Filters and boosts are each [attribute, operator, value], as JSON. */
export function rules(query, kind) {
  return query.getAll(kind).map((spelling) => {
    try {
      const [name, operator, value] = JSON.parse(spelling);
      if (typeof name === "string" && typeof operator === "string") return [name, operator, value];
    } catch {
      // Reported below.
    }
    throw new CallError("invalid_argument", `This link has a damaged ${kind}: ${spelling}`);
  });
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
  const boosts = rules(query, "boost").map(([name, form, weight]) => [
    name,
    form === "log" ? { log: weight } : weight,
  ]);
  const options = {
    positive: list("like"),
    negative: list("unlike"),
    user: word("user"),
    topn: number("topn"),
    offset: number("offset"),
    exclude: list("exclude"),
    exclude_sets: list("exclude_set"),
    allow_sets: list("allow_set"),
    where: conditions.length > 1 ? { $and: conditions } : conditions[0],
    boost: boosts.length ? Object.fromEntries(boosts) : undefined,
    strategy: word("strategy"),
    metric: word("metric"),
    group_by: word("group_by"),
    group_size: query.has("group_by") ? number("group_size") : undefined,
    diversity: number("diversity"),
  };
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}

/** The same as the API's message Query. */
export function messageOf({ positive, negative, strategy, allow, ...rest }) {
  const inputs = (keys) => keys?.map((key) => ({ key }));
  return {
    positive: inputs(positive),
    negative: inputs(negative),
    strategy: strategy && `STRATEGY_${strategy.toUpperCase()}`,
    allow: allow && { keys: allow },
    ...rest,
  };
}
