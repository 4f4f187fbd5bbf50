"""Generated filters, and what plain Python makes of them. `items` map keys to their attributes."""

from collections import Counter

from tests.oracle import meets
from tests.words import some_typed


def _each(value):
    return value if isinstance(value, list) else [] if value is None else [value]


def names_in(items):
    return sorted({name for it in items.values() for name, value in it.items() if _each(value)})


def random_where(rng, items, depth=2):
    where = {}
    for name in rng.sample(names_in(items), rng.choice([1, 1, 2])):
        held = [it[name] for it in items.values() if _each(it.get(name))]
        values = [rng.choice(_each(rng.choice(held))) for _ in range(rng.choice([1, 2, 9]))]
        tests = [values[0], values, {"not": values}, {"exists": rng.random() < 0.7}]
        if name in ("blurb", "tags"):
            own = " ".join(word for it in values[:2] for word in it.split()[:2])
            tests += [{"match": own.upper()}, {"match": some_typed(rng, list(items))}]
        if isinstance(held[0], list):
            tests += [{"all": values[:2]}] * 2
        elif name == "added" or type(values[0]) in (int, float):
            tests += [{it: values[0]} for it in ("gt", "gte", "lt", "lte")]
        where[name] = rng.choice(tests)
    if depth and rng.random() < 0.4:
        parts = [random_where(rng, items, depth - 1) for _ in range(2)]
        return rng.choice([{"$or": [where, *parts]}, where | {"$not": parts[0]}, {"$and": parts}])
    return where


def passing(items, where, language=None):
    return {key: it for key, it in items.items() if meets(it, where or {}, language)}


def facets_of(items, name):
    counts = Counter(value for it in items.values() for value in set(_each(it.get(name))))
    return sorted(counts.items(), key=lambda it: (-it[1], it[0]))


def filled(items):
    """Leaves out the missing values, and keeps the order."""
    return [(key, {n: v for n, v in it.items() if _each(v)}) for key, it in items.items()]


def every_item(index, where=None, limit=500):
    found, cursor = [], None
    while True:
        page = index.list_items(where, cursor=cursor, limit=limit)
        found += filled(page)
        if (cursor := page.cursor) is None:
            return found
        assert len(page) == limit


def assert_agrees(index, items, where, rng):
    wanted = passing(items, where)
    assert index.count(where) == len(wanted), where
    for name in names_in(items):
        limit = rng.choice([1, 3, 20, 10**6])
        found = index.facets(name, where, limit)
        assert list(found.items()) == facets_of(wanted, name)[:limit], (name, where)
    limit = max(len(wanted) // rng.choice([1, 2, 3]), 1)
    assert every_item(index, where, limit) == filled(wanted), where
