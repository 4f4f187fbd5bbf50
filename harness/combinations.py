"""Draw all the options of a query together, and judge recall by plain NumPy."""

from itertools import combinations

import numpy as np
import pandas as pd

TIE, REGIONS = 1e-6, 40
FACTORS = {
    "page": ("1-10", "11-100", "101-1000"),
    "kind": (
        "key",
        "history",
        "analogy",
        "best",
        "user",
        "scattered",
        "many",
        "opposite",
        "random",
    ),
    # The nearest rows to exclude: a number of them, or a share of all.
    "depth": (0, 100, 1_000, 0.03),
    "filter": ("none", "none", "none", "half", "tenth", "regions"),
    "metric": ("dot", "dot", "cosine"),
    "boost": (False, False, True),
    "offset": (False, False, False, True),
}
"""A value that stands twice is drawn twice as often."""
DRAWS_PER_QUERY = 6


class Combinations:
    """Keys are row numbers. With `users`, the index is by dot, and is asked by both metrics."""

    def __init__(self, vectors, users=None, seed=0):
        self.vectors, self.users = vectors, users
        self.norms = np.linalg.norm(vectors, axis=1)
        self.unit = vectors / np.where(self.norms, self.norms, 1)[:, None]
        self.keys = np.arange(len(vectors)).astype(str).astype(object)
        self.live, fixed = np.flatnonzero(self.norms), np.random.default_rng(1)
        self.rand = fixed.random(len(vectors))
        self.region = (self.unit @ self.unit[fixed.choice(len(vectors), REGIONS)].T).argmax(axis=1)
        self.sales = fixed.exponential(0.25, len(vectors))
        self.rng = np.random.default_rng(seed)

    def build_options(self):
        items = {"key": self.keys, "rand": self.rand, "region": self.region, "sales": self.sales}
        options = {"keys": self.keys.tolist(), "items": pd.DataFrame(items)}
        if self.users is not None:
            names = [f"u{at}" for at in range(len(self.users))]
            options |= {"metric": "dot", "users": self.users, "user_keys": names}
        return options

    def measure(self, index, queries, **narrowed):
        """Return a row for each query: its factors, its recall, and whether a scan answered it.

        A keyword gives other values to draw that factor from.
        """
        choices, rows = dict(FACTORS), []
        if self.users is None:
            choices |= {
                "kind": [it for it in choices["kind"] if it != "user"],
                "metric": ["cosine"],
            }
        choices |= narrowed
        for _ in range(queries // DRAWS_PER_QUERY):
            shared = {name: self._pick(choices[name]) for name in ("kind", "metric")}
            inputs, scores = self._inputs(**shared)
            order = _best(scores, len(scores) // 20 + 1_000)
            for _ in range(DRAWS_PER_QUERY):
                factors = {name: self._pick(it) for name, it in choices.items()} | shared
                options, left = self._options(factors, scores, order)
                page = index.most_similar(**inputs, **options, metric=shared["metric"])
                recall = _recall(page, left, options, relative=shared["metric"] == "dot")
                rows.append(factors | {"recall": recall, "scanned": page.exact})
        return pd.DataFrame(rows)

    def _pick(self, among):
        return among[self.rng.integers(len(among))]

    def _near(self, row, among, count):
        near = _best(self.unit @ self.unit[row], among + 1)
        return self.rng.choice(near[near != row], count, replace=False)

    def _inputs(self, kind, metric):
        """Return arguments for `most_similar`, and each row's score, or -inf if it is banned."""
        rng, rows = self.rng, self.vectors if metric == "dot" else self.unit
        some, toward, away, vector = rng.choice(self.live, 200, replace=False), [], [], None
        match kind:
            case "user":
                vector = self.users[user := rng.integers(len(self.users))]
                inputs = {"user": f"u{user}"}
            case "random":
                inputs = {"positive": (vector := rng.standard_normal(rows.shape[1], np.float32))}
            case "history":
                toward = np.concatenate([self._near(it, 200, 7) for it in some[:3]])
            case "analogy":
                toward, away = some[:2], self._near(some[1], 10, 1)
            case "opposite":
                away = some[:1]
            case _:
                counts = {"key": 1, "best": 3, "scattered": 10, "many": rng.integers(30, 200)}
                toward = some[: counts[kind]]
        if vector is None:
            inputs = {"positive": list(self.keys[toward]), "negative": list(self.keys[away])}
            vector = (rows[toward].sum(axis=0) - rows[away].sum(axis=0)) / len([*toward, *away])
        if kind == "best":
            inputs["strategy"], scores = "best", (rows[toward] @ rows.T).max(axis=0)
        else:
            scores = rows @ (vector if metric == "dot" else vector / np.linalg.norm(vector))
        scores = np.where(self.norms > 0, scores.astype(np.float64), -np.inf)
        scores[toward] = scores[away] = -np.inf
        return inputs, scores

    def _options(self, factors, scores, order):
        """Return those factors as arguments, and the scores under them."""
        rng, left, depth, kept = self.rng, scores.copy(), factors["depth"], factors["filter"]
        least, most = map(int, factors["page"].split("-"))
        topn = self._pick((most, round(least * (most / least) ** rng.random())))
        count = depth if depth >= 1 else int(depth * len(scores))
        options = {"topn": topn, "exclude": self.keys[order[:count]].tolist(), "offset": 0}
        left[order[:count]] = -np.inf
        if kept == "regions":
            # The query's own is never among them.
            others = np.delete(np.arange(REGIONS), self.region[order[0]])
            options["where"] = {"region": rng.choice(others, 30, replace=False).tolist()}
            left[~np.isin(self.region, options["where"]["region"])] = -np.inf
        elif kept != "none":
            options["where"] = {"rand": {"lt": (share := 0.5 if kept == "half" else 0.1)}}
            left[self.rand >= share] = -np.inf
        if factors["boost"]:
            weight = (scores[order[10]] - scores[order[-1]]) * 2 ** rng.uniform(-4, 1)
            options["boost"] = {"sales": float(weight)}
            left += weight * self.sales
        if factors["offset"]:
            options["offset"] = min(topn * int(self._pick((1, 2, 5, 10))), 1_000)
        return options, left


def _best(scores, count):
    rows = np.argpartition(-scores, count)[:count]
    return rows[np.argsort(-scores[rows])]


def _recall(page, scores, options, relative):
    truth = scores[_best(scores, options["offset"] + options["topn"])][options["offset"] :]
    truth, found = truth[np.isfinite(truth)], scores[[int(key) for key, _ in page]]
    assert len(dict(page)) == len(truth), "the page is not full"
    assert np.isfinite(found).all(), "an excluded key came back"
    if not len(truth):
        return 1.0
    # In float32, the error of an inner product follows the size of the greatest.
    return np.mean(found >= truth[-1] - TIE * (abs(scores.max()) if relative else 1))


def slices(measured, together=2, fewest=30):
    """Give recall and its standard error for each combination of some factors, lowest first.

    Scans are left out, since they would hide what the lists miss.
    """
    found, searched = {}, measured[~measured.scanned]
    for names in combinations(FACTORS, together):
        for values, recall in searched.groupby(list(names)).recall:
            name = ", ".join(f"{a}={b}" for a, b in zip(names, values, strict=True))
            found[name] = recall.mean(), recall.sem(), len(recall)
    table = pd.DataFrame(found, index=["recall", "error", "queries"]).T
    return table[table.queries >= fewest].sort_values("recall")


def below(measured, least):
    """List the slices whose recall is under `least`, by more than chance would explain."""
    table = slices(measured)
    assert len(table), "scans answered nearly every query"
    return table[table.recall + 2 * table.error < least].recall.to_dict()
