"""Recall under `where` and key sets, and the plan that each kind of query takes."""

import json
import sys

import numpy as np
import pytest

from tests.samples import build_approximate, bytes_read, clustered, names, open_by, open_on_disk
from tonari_index import Index

ROWS, QUERIES, SECTIONS = 20_000, 150, 20
VECTORS, KEYS = clustered(ROWS, 48, spread=1.3), np.array(names(ROWS))
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
# A section is a region of the space, so a filter on it removes all of a query's nearest or none.
SECTION = np.argmax(UNIT @ UNIT[:SECTIONS].T, axis=1)
PRICE = np.random.default_rng(2).uniform(0, 100, ROWS).round(2)
SETS = {"sold_out": PRICE < 60} | {f"section-{it}": it == SECTION for it in range(SECTIONS)}
SETS |= {f"half-{it}": it == SECTION % 2 for it in (0, 1)}


def item(key, section, price):
    tags, added = [str(section % 2)] + ["dear"] * (price >= 20), f"2026-01-{section:02}"
    values = {"key": key, "section": section, "price": price, "tags": tags}
    return values | ({"added": added} if section >= 5 else {})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filtered")
    columns = zip(KEYS.tolist(), SECTION.tolist(), PRICE.tolist(), strict=True)
    lines = (json.dumps(item(*it)) for it in columns)
    (folder / "items.jsonl").write_text("\n".join(lines))
    options = {"keys": KEYS.tolist(), "items": folder / "items.jsonl", "precompute": 5}
    build_approximate(VECTORS, folder / "index", **options)
    for name, members in SETS.items():
        Index.open(folder / "index").replace_set(name, KEYS[members].tolist())
    return folder / "index"


@pytest.fixture(scope="module", params=["kernel", "faiss"])
def index(request, built):
    return open_by(built, request.param)


def other_half(own):
    return [it for it in range(SECTIONS) if it % 2 != own % 2]


FILTERS = {
    "where, at random": lambda own: ({"where": {"price": {"lt": 30}}}, PRICE < 30),
    "where, not its own region": lambda own: ({"where": {"section": {"not": own}}}, own != SECTION),
    "where, far regions": lambda own: (
        {"where": {"section": other_half(own), "price": {"gte": 20}}},
        np.isin(SECTION, other_half(own)) & (PRICE >= 20),
    ),
    "$or, far regions or cheap": lambda own: (
        {"where": {"$or": [{"section": other_half(own)}, {"price": {"lt": 2}}]}},
        np.isin(SECTION, other_half(own)) | (PRICE < 2),
    ),
    "$not, its own region": lambda own: (
        {"where": {"$not": {"$and": [{"section": own}, {"price": {"gt": 1}}]}}},
        (own != SECTION) | (PRICE <= 1),
    ),
    "all, far regions": lambda own: (
        {"where": {"tags": {"all": [1 - own % 2, "dear"]}}},
        (own % 2 != SECTION % 2) & (PRICE >= 20),
    ),
    "exists, some regions": lambda own: ({"where": {"added": {"exists": True}}}, SECTION >= 5),
    "a date, later regions": lambda own: (
        {"where": {"added": {"gte": "2026-01-10"}}},
        SECTION >= 10,
    ),
    "a set, at random": lambda own: ({"exclude_sets": "sold_out"}, PRICE >= 60),
    "a set, its own region": lambda own: ({"exclude_sets": f"section-{own}"}, own != SECTION),
    "sets, far regions": lambda own: (
        {"allow_sets": f"half-{1 - own % 2}", "exclude_sets": "sold_out"},
        (own % 2 != SECTION % 2) & (PRICE >= 60),
    ),
}


@pytest.mark.parametrize("kind", FILTERS)
def test_recall_holds_under_a_filter(index, kind):
    hits, plans = [], []
    for row in np.random.default_rng(3).choice(ROWS, QUERIES, replace=False):
        options, passing = FILTERS[kind](int(SECTION[row]))
        scores = np.where(passing, UNIT @ UNIT[row], -np.inf)
        scores[row] = -np.inf
        result = index.most_similar(f"k{row}", **options)
        found = scores[[int(key[1:]) for key in dict(result)]]
        assert np.isfinite(found).sum() == 10
        hits += list(found >= np.partition(scores, -10)[-10] - 1e-6)
        plans.append(result.plan)
    assert np.mean(hits) >= 0.94
    # A scan would pass whatever the lists did.
    assert plans.count("selector") >= 0.9 * QUERIES


def beyond_the_lists(kind, scores):
    """Gives options for which the rows would be scanned if they were in memory, and the scores."""
    order = np.argsort(-scores)
    if kind == "a narrow filter":
        return {"where": {"price": {"lt": 2}}}, np.where(PRICE < 2, scores, -np.inf)
    if kind == "a deep exclusion":
        scores[order[: ROWS // 3]] = -np.inf
        return {"exclude": KEYS[order[: ROWS // 3]].tolist()}, scores
    return {"offset": 2_000}, scores


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes that are read")
@pytest.mark.parametrize("kind", ["a narrow filter", "a deep exclusion", "a far offset"])
def test_on_disk_the_codes_stand_in_for_a_scan(built, kind):
    in_memory, index, hits, read = Index.open(built), open_on_disk(built), [], 0
    for row in np.random.default_rng(4).choice(ROWS, 40, replace=False):
        options, scores = beyond_the_lists(
            kind, np.where(KEYS[row] == KEYS, -np.inf, UNIT @ UNIT[row])
        )
        assert in_memory.most_similar(KEYS[row], **options).exact
        before = bytes_read()
        page = index.most_similar(KEYS[row], **options)
        read += bytes_read() - before
        assert not page.exact
        truth = np.argsort(-scores)[options.get("offset", 0) :][:10]
        hits += [key in dict(page) for key in KEYS[truth]]
    assert np.mean(hits) >= 0.95
    # Here a block holds 21 rows, so the rows that lie near a deep page are in nearly every one.
    assert kind != "a narrow filter" or read / 40 < VECTORS.nbytes / 5


SOME = KEYS[1_000:].tolist()
PLANS = {
    "a page that the table holds": ("table", {"topn": 5}),
    "the same, filtered": ("table", {"topn": 1, "where": {"price": {"gt": 1}}}),
    "the same, exact": ("exact", {"topn": 5, "exact": True}),
    "a page past the table": ("overfetch", {}),
    "two keys": ("overfetch", {"positive": ["k1", "k2"], "topn": 5}),
    "a negative": ("overfetch", {"negative": "k2", "topn": 5}),
    "a vector": ("overfetch", {"positive": VECTORS[1], "topn": 5}),
    "best of several": ("overfetch", {"positive": ["k1", "k2"], "strategy": "best"}),
    "groups": ("overfetch", {"group_by": "price"}),
    "diversity": ("overfetch", {"diversity": 0.5}),
    "a few excluded": ("overfetch", {"exclude": SOME[:200]}),
    "most of the first rows": ("overfetch", {"restrict_vocab": 15_000}),
    "many excluded": ("selector", {"exclude": SOME[:1_000]}),
    "many allowed": ("selector", {"allow": SOME}),
    "a wide where": ("selector", {"where": {"price": {"lt": 50}}}),
    "a wide set": ("selector", {"allow_sets": "sold_out"}),
    "a few allowed": ("exact", {"allow": SOME[:200]}),
    "nearly all excluded": ("exact", {"exclude": KEYS[200:].tolist()}),
    "a narrow where": ("exact", {"where": {"price": {"lt": 1}}}),
    "narrow sets": ("exact", {"allow_sets": ["section-3", "sold_out"]}),
    "a few of the first rows": ("exact", {"restrict_vocab": 500}),
    "a very long page": ("exact", {"topn": 5_000}),
}


@pytest.mark.parametrize("kind", PLANS)
def test_each_kind_of_query_takes_its_plan(index, kind):
    plan, options = PLANS[kind]
    assert index.most_similar(**{"positive": "k1"} | options).plan == plan
