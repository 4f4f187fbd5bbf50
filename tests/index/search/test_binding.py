"""The binding reads Python's own objects, however odd they are and whatever other threads do."""

import copy
import gc
import json
import pickle
import shutil
import sys
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.index.search.shop import ALIASES, DIMENSIONS, KEYS, USERS, VECTORS, ZEROS
from tests.oracle import keys_of
from tests.samples import build_uncalibrated
from tonari import Client, TonariError
from tonari._core import values
from tonari_index import Index
from tonari_index.native import kernel
from tonari_index.search import long_exclusions

ENTITIES = [f"ENTITY/Name_{it}" for it in range(30)]
UNKNOWN = [f"unknown {it}" for it in range(long_exclusions.MIN_FOR_TABLE + 1)]
PLAIN = "k3"
"""No entity is among its nearest."""


class Touchy(str):
    __slots__ = ()

    def __hash__(self):
        return 0


@pytest.fixture(scope="module")
def folders(indexes, tmp_path_factory):
    path = tmp_path_factory.mktemp("binding") / "unaliased"
    options = {"keys": KEYS[:-30] + ENTITIES, "items": indexes / "items.jsonl", "precompute": 16}
    build_uncalibrated(VECTORS, path, **options)
    return {it.name: it for it in (path, *indexes.iterdir())}


def looking_up(path):
    """It looks every excluded key up."""
    index = Index.open(path)
    index._backend.snapshot.long_exclusions = None
    return index


def outcome(index, options):
    try:
        page = index.most_similar(**options)
    except (TonariError, TypeError, ValueError) as error:
        return type(error), str(error)
    return page, page.plan, page.exact, page.unknown, page.unknown_filtered, page.version


@st.composite
def arguments(draw):
    """Mostly what is usual, and now and then one thing that is odd or wrong."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    def term():
        vector = rng.standard_normal(DIMENSIONS, np.float32)
        value = one_of(*[one_of(*KEYS[:200], *ALIASES)] * 3, vector)
        return (value, float(rng.uniform(0.1, 3))) if rng.random() < 0.2 else value

    def keys():
        known = [KEYS[at] for at in rng.integers(len(KEYS), size=one_of(0, 5, 300, 600, 3_000))]
        return known + one_of([], [], ["unknown", "", *ALIASES], UNKNOWN)

    asked = one_of(
        {"positive": term()},
        {"positive": [term()]},
        {"positive": [term() for _ in range(one_of(2, 70))], "negative": [term()]},
        {"negative": term()},
        {"user": one_of(*USERS)},
    )
    asked |= {"topn": one_of(1, 3, 10, 2_000), "exclude": keys()}
    asked |= one_of({}, {}, {}, {"allow": keys()}, {"where": {"new": True}})
    asked |= one_of({}, {}, {"offset": one_of(1, 10, 100, 1_000, len(KEYS))})
    vector = np.ones(2 * DIMENSIONS, np.float32)
    odd = {
        "positive": [
            *([], "unknown", ZEROS[0], ["k1", None], [("k1", 0.0)], [("k1", np.nan)], [("k1", 2)]),
            *(vector, vector[::2], 0 * vector[::2], np.inf * vector[::2], 1e38 * vector[::2]),
            *(vector[:DIMENSIONS].astype(">f4"), [("k1", 1.0), ("k1", -1.0)], "\ud800", 5),
        ],
        "negative": [[("k2", -1.0)], asked.get("positive")],
        "topn": [0, -1, True, None, 2.0, 2**70, np.int64(3)],
        "offset": [-1, False, True, None, 0.0, 2**31 - 1, 2**70, np.int64(3)],
        "exclude": ["k2", ("k2",), {"k2"}, *([*UNKNOWN, it] for it in (5, None, b"k2", "\ud800"))],
        "allow": [[], (), "k2", [None]],
        "user": ["unknown", "unseen", ("k1", 2.0), 17850],
    }
    if rng.random() < 0.4:
        name = one_of(*odd)
        asked[name] = one_of(*odd[name])
    return asked


@pytest.mark.parametrize("name", ["shop", "table", "dot"])
def test_an_index_gives_the_page_or_error_that_a_server_gives(folders, server, name):
    """A client checks in Python alone, and the server's binding gets only plain values."""
    index, has_page = Index.open(folders[name]), Counter()

    @settings(max_examples=300)
    @given(arguments())
    def check(options):
        ours = outcome(index, options)
        has_page[isinstance(ours[0], list)] += 1
        assert ours == outcome(client, options)

    with Client(server.url, name) as client:
        check()
    assert min(has_page[True], has_page[False]) >= 30


@settings(max_examples=300)
@given(st.lists(st.text(st.characters()) | st.sampled_from([Touchy("a"), "\ud800", 5, b"a", None])))
def test_both_tests_of_a_list_of_keys_agree(keys):
    assert kernel.native.are_keys(keys) == values._join_as_keys(keys)


def test_both_tests_of_a_vector_agree():
    good = np.arange(37, dtype="f4")
    unaligned = np.frombuffer(b"-" + good.tobytes(), "f4", offset=1)
    plain = [good, good[:0], unaligned, np.finfo("f4").max * np.ones(9, "f4")]
    others = [good[::2], good[::-1], good[None], good[0, ...]]
    others += [good.astype(it) for it in (">f4", "f2", "f8", "i4", "O", "U9", "m8[s]")]
    others += [np.where(good == at, it, good) for at in (0, 20, 36) for it in (np.nan, -np.inf)]
    for test in (kernel.native.is_plain_vector, values._test_as_vector):
        assert all(map(test, plain))
        assert not any(map(test, others))


@pytest.mark.parametrize("spelling", [str, np.str_, Touchy, lambda it: it.replace("_", " ")])
def test_a_long_list_excludes_from_the_table_however_it_is_spelt(folders, spelling):
    index, slow, left = (
        Index.open(folders["unaliased"]),
        looking_up(folders["unaliased"]),
        Counter(),
    )
    for key in KEYS[10:300]:
        nearest = keys_of(index.most_similar(key, topn=16))
        options = {"positive": key, "exclude": UNKNOWN + [spelling(it) for it in nearest[::3] * 2]}
        page = index.most_similar(**options)
        left["unknown_filtered" not in vars(page)] += 1
        assert keys_of(page) == [it for it in nearest if it not in nearest[::3]]
        assert outcome(index, options) == outcome(slow, options)
    # An entity, which has two spellings, is always looked up.
    assert min(left[True], left[False]) > 0


def test_a_long_list_excludes_from_the_longest_rows(tmp_path):
    rng = np.random.default_rng(0)
    lengths = rng.permutation(30_000)[:, None] + 20.0
    vectors = (rng.standard_normal((30_000, 16)) / lengths).astype(np.float32)
    keys = np.array([f"k{it}" for it in range(len(vectors))])
    build_uncalibrated(vectors, tmp_path / "long", keys=keys.tolist(), metric="dot")
    index, spared = Index.open(tmp_path / "long"), Counter()
    for at, row in enumerate(rng.integers(len(keys), size=60)):
        order = np.argsort(-vectors.astype(float) @ vectors[row])
        excluded = [*rng.integers(len(keys), size=2_500), *order[: at % 3 * 10 : 2]]
        exclude = [*keys[excluded].tolist(), "unknown"]
        page = index.most_similar(f"k{row}", exclude=exclude, offset=at % 2)
        spared["unknown_filtered" not in vars(page)] += 1
        left = order[~np.isin(order, [row, *excluded])]
        assert keys_of(page) == keys[left[at % 2 :][:10]].tolist()
        assert (page.plan, page.unknown_filtered) == ("exact", 1)
    assert min(spared[True], spared[False]) >= 10


def test_unknown_keys_are_counted_as_they_were_when_asked(folders):
    with Index.open(folders["unaliased"]) as index:
        page = index.most_similar(PLAIN, exclude=(exclude := [*UNKNOWN, "k2"]))
    assert "unknown_filtered" not in vars(page)
    exclude.clear()
    for it in (pickle.loads(pickle.dumps(page)), copy.deepcopy(page), page[:2], page):
        assert it.unknown_filtered == len(UNKNOWN)


def test_a_page_needs_no_file_of_a_closed_index(folders, tmp_path):
    with Index.open(shutil.copytree(folders["unaliased"], tmp_path / "own")) as index:
        page = index.most_similar(PLAIN, exclude=UNKNOWN)
    assert json.loads(json.dumps(vars(page)))["plan"] == "table"
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert page.unknown_filtered == vars(page)["unknown_filtered"] == len(UNKNOWN)


def test_vectors_among_the_inputs_do_not_change_the_plan(folders):
    index = Index.open(folders["shop"])
    asked = ({"positive": [VECTORS[3]] * 2, "exclude": KEYS[10 : 10 + it]} for it in (256, 257))
    assert [index.most_similar(**it).plan for it in asked] == ["overfetch", "selector"]


def test_the_method_pickles_by_itself():
    assert pickle.loads(pickle.dumps(Index.most_similar)) is Index.most_similar


def test_pages_that_are_kept_let_go_of_their_lists(folders):
    index, key = Index.open(folders["unaliased"]), "not" + KEYS[0]
    before = sys.getrefcount(key)
    pages = [index.most_similar(PLAIN, exclude=[*UNKNOWN, key]) for _ in range(100)]
    assert sys.getrefcount(key) - before == long_exclusions.MAX_UNCOUNTED
    assert {it.unknown_filtered for it in pages} == {len(UNKNOWN) + 1}
    assert sys.getrefcount(key) == before


def test_no_call_keeps_memory(folders):
    index, vector = Index.open(folders["unaliased"]), VECTORS[3].copy()
    calls = [{"positive": [vector, "k2"]}, {"positive": PLAIN, "exclude": UNKNOWN}]
    calls += [{"positive": PLAIN, "exclude": [*UNKNOWN, it]} for it in (*KEYS[:9], None)]
    calls += [{"positive": "k1", "exclude": KEYS[5:]}, {"positive": vector[:5]}]

    def held():
        for options in calls * 100:
            outcome(index, options)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(vector)

    tracemalloc.start()
    try:
        before, after = held(), held()
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 2_000
    assert after[1] == before[1]


def test_threads_may_change_a_list_while_others_ask_with_it(folders):
    index, shared = Index.open(folders["unaliased"]), [*UNKNOWN]
    expected = [index.most_similar(key, topn=it) for key in KEYS[10:200] for it in (10, 20)]

    def ask(_):
        pages = []
        for at, key in enumerate(KEYS[10:200]):
            shared[:] = [f"unknown {it}" for it in range(5 * at)]
            pages += [index.most_similar(key, topn=it, exclude=shared) for it in (10, 20)]
        return pages

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == [expected] * 4


@pytest.mark.parametrize("nearest", [0, 16])
def test_the_collector_may_change_a_list_at_any_moment(folders, nearest):
    """A collection runs Python code, and so other threads too, wherever an object is made."""
    index, usual = Index.open(folders["unaliased"]), gc.get_threshold()
    near = keys_of(index.most_similar(PLAIN, topn=16))[:nearest]
    either = [index.most_similar(PLAIN, exclude=it) for it in ([], near)]
    for moment in range(1, 60):
        exclude = [*near, *(f"unknown {it}" for it in range(5_000))]
        gc.collect(0)
        gc.callbacks.append(lambda *_, clear=exclude.clear: clear())
        gc.set_threshold(moment)
        try:
            page = index.most_similar(PLAIN, exclude=exclude)
        finally:
            gc.set_threshold(*usual)
            gc.callbacks.pop()
        assert page in either
        assert page.unknown_filtered in (0, 5_000)
        assert gc.isenabled()
