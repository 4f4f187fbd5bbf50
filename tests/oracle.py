"""What a query means, in plain Python and float64. It shares no code with Tonari."""

import operator
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

import numpy as np

from tests.words import Documents, matches

ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


class Oracle:
    def __init__(
        self,
        keys,
        vectors,
        items=None,
        sets=None,
        aliases=None,
        metric="cosine",
        users=None,
        keywords=(),
        language=None,
    ):
        self.keys, self.items, self.sets = list(keys), items or {}, sets or {}
        self.unit = np.array([unit(row) for row in np.asarray(vectors, np.float64)])
        self.metric, self.users, self.source = metric, users, np.asarray(vectors, np.float64)
        self.row = {key: row for row, key in enumerate(self.keys)}
        self.row |= {alias: self.row[key] for alias, key in (aliases or {}).items()}
        self.live = set(np.flatnonzero(self.unit.any(axis=1)).tolist())
        self.keywords, self.language = keywords, language

    @cached_property
    def documents(self):
        return Documents(self.keys, self.items, self.keywords, self.language)

    def similarities(self, query):
        dot = (query.metric or self.metric) == "dot"
        rows = self.source if dot else self.unit
        positive, negative = (
            [self._term(it, rows) for it in terms or ()]
            for terms in (query.positive, query.negative)
        )
        if query.user is not None:
            vector, weight = self._term(query.user, None)
            positive.append((vector if dot else unit(vector), weight))

        def against(terms):
            terms = terms + [(vector, -weight) for vector, weight in negative]
            total = sum(weight * vector for vector, weight in terms)
            total = total / sum(abs(weight) for _, weight in terms) if dot else unit(total)
            return np.einsum("ij,j->i", rows, total)

        if not positive + negative:
            return np.zeros(len(rows))
        if query.strategy != "best":
            return against(positive)
        each = [(against([(vector, 1)]), weight) for vector, weight in positive]
        return np.max([np.where(it < 0, it / weight, it * weight) for it, weight in each], axis=0)

    def scores(self, query):
        scores = self.similarities(query)
        if query.keywords is not None:
            scores = scores + query.keyword_weight * self.documents.scores(query.keywords)
        for name, weight in (query.boost or {}).items():
            values = [self.value(row, name) for row in range(len(scores))]
            if isinstance(weight, dict) and "log" not in weight:
                scores = scores + np.array([_by_rule(it, weight, query.now) for it in values])
                continue
            values = np.array([it or 0 for it in values], float)
            if isinstance(weight, dict):
                weight, values = weight["log"], np.log(1 + values.clip(0))
            scores = scores + weight * values
        return scores

    def because(self, query, key):
        rows = self.source if (query.metric or self.metric) == "dot" else self.unit
        terms = (it[0] if isinstance(it, tuple) else it for it in query.positive or ())
        liked = [it for it in terms if isinstance(it, str)]
        return max(liked, key=lambda it: rows[self.row[it]] @ rows[self.row[key]], default=None)

    def eligible(self, query):
        terms = [*(query.positive or ()), *(query.negative or ())]
        inputs = [term[0] if isinstance(term, tuple) else term for term in terms]
        rows = self.live - self._rows(key for key in inputs if isinstance(key, str))
        rows -= self._rows(query.exclude or ())
        if query.allow is not None:
            rows &= self._rows(query.allow)
        for name in query.exclude_sets or ():
            rows -= self._rows(self.sets[name])
        for name in query.allow_sets or ():
            rows &= self._rows(self.sets[name])
        if query.keywords is not None and not terms and query.user is None:
            rows &= set(np.flatnonzero(self.documents.scores(query.keywords)).tolist())
        rows = [row for row in sorted(rows) if row < (query.restrict_vocab or len(self.keys))]
        if query.where:
            items = {row: self.items.get(self.keys[row], {}) for row in rows}
            rows = [row for row in rows if meets(items[row], query.where, self.language)]
        return rows

    def page(self, query):
        scores = self.scores(query)
        rows = sorted(self.eligible(query), key=lambda row: -scores[row])
        if query.min_score is not None:
            similarities = self.similarities(query)
            rows = [row for row in rows if similarities[row] >= query.min_score]
        pinned = self.pinned(query, rows)
        rows = [row for row in rows if row not in pinned]
        if query.group_by:
            rows = list(self._capped(rows, query.group_by, query.group_size or 1, pinned))
        end = query.offset + query.topn
        if query.diversity:
            rows = self._varied(rows, scores, query.diversity, end)
        for row, rank in pinned.items():
            rows.insert(rank - 1, row)
        return [(self.keys[row], scores[row]) for row in rows[query.offset : end]]

    def pinned(self, query, eligible):
        """Gives each pinned row's rank, in order."""
        ranks = {}
        for key, rank in sorted((query.pin or {}).items(), key=lambda it: it[1]):
            if self.row.get(key) in eligible:
                ranks.setdefault(self.row[key], rank)
        return ranks

    def value(self, row, name):
        return self.items.get(self.keys[row], {}).get(name)

    def _rows(self, keys):
        return {self.row[key] for key in keys if key in self.row}

    def _term(self, term, rows):
        """Of a user, where there are no rows."""
        value, weight = term if isinstance(term, tuple) else (term, 1)
        if rows is None:
            return np.asarray(self.users[value], np.float64), weight
        return rows[self.row[value]] if isinstance(value, str) else value, weight

    def _capped(self, rows, name, size, pinned):
        seen = Counter(self.value(row, name) for row in pinned)
        for row in rows:
            seen[self.value(row, name)] += 1
            if self.value(row, name) is None or seen[self.value(row, name)] <= size:
                yield row

    def _varied(self, rows, scores, diversity, count):
        picked = rows[:1]
        while len(picked) < min(count, len(rows)):
            pool = [row for row in rows[: max(50, 5 * (len(picked) + 1))] if row not in picked]
            likeness = np.einsum("ik,jk->ij", self.unit[pool], self.unit[picked]).max(axis=1)
            picked.append(pool[np.argmax((1 - diversity) * scores[pool] - diversity * likeness)])
        return picked


def _by_rule(value, rule, now):
    if value is None:
        return 0.0
    if "values" in rule:
        held = value if isinstance(value, list) else [value]
        return sum(weight for it, weight in sorted(rule["values"].items()) if it in held)
    now = datetime.fromtimestamp(now, UTC) if isinstance(now, float) else _comparable(now)
    unit = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}[rule["half_life"][-1]]
    half_life = timedelta(**{unit: float(rule["half_life"][:-1])})
    return rule["recent"] * 0.5 ** max((now - _comparable(value)) / half_life, 0)


def meets(item, where, language=None):
    combine = {
        "$and": lambda parts: all(meets(item, it, language) for it in parts),
        "$or": lambda parts: any(meets(item, it, language) for it in parts),
        "$not": lambda part: not meets(item, part, language),
    }
    return all(
        combine[name](test) if name in combine else passes(item.get(name), test, language)
        for name, test in where.items()
    )


def passes(value, test, language=None):
    held = value if isinstance(value, list) else [] if value is None else [value]
    for name, operand in (test if isinstance(test, dict) else {"in": test}).items():
        listed = operand if isinstance(operand, list) else [operand]
        if name in ORDERINGS:
            good = value is not None and ORDERINGS[name](*map(_comparable, (value, operand)))
        elif name == "exists":
            good = bool(held) == operand
        elif name == "match":
            good = matches(value, operand, language)
        elif name == "all":
            good = set(listed) <= set(held)
        else:
            good = any(it in listed for it in held) == (name == "in")
        if not good:
            return False
    return True


def _comparable(value):
    if not isinstance(value, str | date):
        return value
    time = datetime.fromisoformat(str(value))
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def keys_of(pairs):
    return [key for key, _ in pairs]


def assert_same_page(result, expected):
    assert keys_of(result) == keys_of(expected)
    np.testing.assert_allclose(
        [it for _, it in result], [it for _, it in expected], rtol=2e-6, atol=1e-5
    )


def summary_of(values):
    """The range of an attribute's numbers, and how often each text or tag occurs."""
    each = [it for value in values for it in (value if isinstance(value, list) else [value])]
    numbers = [it for it in each if isinstance(it, int | float)]
    counts = Counter(it for it in each if isinstance(it, str))
    return (min(numbers), max(numbers)) if numbers else None, dict(counts)
