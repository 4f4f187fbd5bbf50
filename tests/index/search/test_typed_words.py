"""Finding items by the starts of typed words, against a model in plain Python."""

import random
import re
import unicodedata
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.samples import open_on_disk
from tonari import InvalidQueryError
from tonari._core.callers import CallerGoneError, caller
from tonari._core.cost import IndexSize
from tonari._core.steps import run
from tonari._wire.rpcs.browsing import FIND_ITEMS, TypedText
from tonari.v1 import search_pb2 as pb
from tonari_builder import build
from tonari_builder.live.compaction import seal
from tonari_index import Index
from tonari_index.format.attributes.by_row import AttributeOnDisk
from tonari_index.text import word_starts
from tonari_server.admission import lanes

PIECES = ["red", "Red", "REDUCED", "new", "New", "York", "x86", "64", "85123A", "a", "c", "ENTITY"]
PIECES += ["Café", "cafe\u0301", "Straße", "ＲＥＤ", "Όμηρος", "東京", "京都タワー", "ﾀﾜｰ", "🎁"]
GAPS = [" ", " ", " ", "_", "-", "/", ", ", "\n", "\0", "++", "、", '"', ".*", "\\", "(", ""]
JAPANESE = "ぁ-ヺー一-鿿"


def text_of(rng, most=3):
    parts = [rng.choice(it) for _ in range(rng.randint(1, most)) for it in (GAPS, PIECES)]
    return "".join(parts[rng.random() < 0.9 :]) + rng.choice(["", "", "", *GAPS[:8]])


def caseless(text):
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words_of(text):
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", caseless(text)))
    return re.findall(rf"[{JAPANESE}]+|[^\W_{JAPANESE}]+|🎁", unicodedata.normalize("NFC", bare))


def rank_of(typed, key, title):
    if typed == key:
        return 0
    if not (asked := words_of(typed)):
        return 3 if key.startswith(typed) else None

    def has_all(words):
        return all(
            any(
                it in word if re.match(f"[{JAPANESE}]", it) else word.startswith(it)
                for word in words
            )
            for it in asked
        )

    if caseless(typed) == caseless(key):
        return 1
    own, titled, phrase = words_of(key), words_of(title or ""), " ".join(asked)
    texts = [" ".join(it) for it in (own, titled, own[1:] if own[:1] == ["entity"] else [])]
    if phrase in texts:
        return 2
    if any(it.startswith(phrase) for it in texts):
        return 3
    return 4 if has_all(own + titled) else None


def find(index, text, limit=20, attributes=("name",)):
    found = run(index._backend.answer(FIND_ITEMS, TypedText(text, attributes, limit)))
    return list(zip(found.keys, found.ranks, strict=True))


def assert_finds_as_model(index, titles, rng):
    seen = set()
    for _ in range(30):
        key = rng.choice(list(titles))
        typed = rng.choice([key, key.upper(), titles[key] or "", text_of(rng, 2)])
        typed, limit = typed[: rng.choice([1, 2, 5, 99, 99, 99])], rng.choice([0, 1, 4, 999, 999])
        ranks = [(it, rank_of(typed, it, title)) for it, title in titles.items()]
        wanted = sorted((it for it in ranks if it[1] is not None), key=lambda it: it[1])[:limit]
        assert find(index, typed, limit) == wanted, typed
        seen |= {rank for _, rank in wanted}
    assert len(seen) >= 4


def some_titles(rng, count):
    keys = (text_of(rng).replace("ENTITY/", "Entity/") for _ in range(count))
    return {it: text_of(rng, 5) if rng.random() < 0.8 else None for it in keys} | {
        f"long {count}": "x" * 900 + " York"
    }


def build_titled(path, titles, **options):
    items = [{"key": key, "name": title, "price": 1} for key, title in titles.items()]
    vectors = np.ones((len(titles), 2))
    build(vectors, path, keys=list(titles), items=pd.DataFrame(items), recall=1, **options)
    return Index.open(path)


@pytest.mark.parametrize("shards", [1, 3])
def test_items_are_found_as_the_model_finds_them(tmp_path, monkeypatch, shards):
    """Blocks are shorter than some strings, and only the first ones' folding is kept."""
    monkeypatch.setattr(word_starts, "BLOCK_BYTES", 400)
    monkeypatch.setattr(word_starts, "STRINGS_PER_READ", 25)
    monkeypatch.setattr(word_starts, "MAX_KEPT_BYTES", 900)
    rng, path = random.Random(shards), tmp_path / "index"
    index = build_titled(path, titles := some_titles(rng, 90), live=True, shards=shards)
    assert_finds_as_model(index, titles, rng)
    for is_sealed in (True, False):
        written = some_titles(rng, 20) | dict.fromkeys(rng.sample(list(titles), 5))
        index.upsert(
            list(written), np.ones((len(written), 2)), [{"name": it} for it in written.values()]
        )
        titles |= written
        for _ in range(2):
            renamed = {key: text_of(rng) for key in list(titles)[::7]}
            index.update_attributes(list(renamed), [{"name": it} for it in renamed.values()])
            titles |= renamed
        index.delete(gone := rng.sample(list(titles), 10))
        titles = {key: it for key, it in titles.items() if key not in gone}
        if is_sealed:
            seal(path)
        assert_finds_as_model(index := Index.open(path), titles, rng)
    on_disk = open_on_disk(path)
    monkeypatch.setattr(AttributeOnDisk, "values", property(lambda _: pytest.fail("loaded")))
    monkeypatch.setattr(AttributeOnDisk, "labels", AttributeOnDisk.values)
    assert_finds_as_model(on_disk, titles, rng)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    titles = dict.fromkeys(["ENTITY/New_York_City", "ENTITY/New_York", "c", "c#", "C++", "+++"])
    titles |= {
        "libc6-dev-i386": None,
        "libc6-dev": "C Library",
        "85123A": "WHITE HEART",
        "7": "赤い提灯",
    }
    return build_titled(tmp_path_factory.mktemp("typed") / "small", titles, aliases={"NYC": "c"})


@pytest.mark.parametrize(
    ("typed", "keys"),
    [
        ("york", ["ENTITY/New_York_City", "ENTITY/New_York"]),
        ("new york", ["ENTITY/New_York", "ENTITY/New_York_City"]),
        ("ork", []),
        ("libc6-dev", ["libc6-dev", "libc6-dev-i386"]),
        ("85123a", ["85123A"]),
        ("hea 851 whi", ["85123A"]),
        ("c++", ["C++", "c", "c#", "libc6-dev", "ENTITY/New_York_City"]),
        ("++", ["+++"]),
        (".*", []),
        ("い提", ["7"]),
        ("NYC", ["c"]),
        (" ".join(f"w{it}" for it in range(60)), []),
    ],
)
def test_the_best_come_first(small, typed, keys):
    assert [key for key, _ in find(small, typed)] == keys


def test_bad_calls_are_refused(small):
    for name, cause in {"price": "attributes of text", "colour": "colour"}.items():
        with pytest.raises(InvalidQueryError, match=cause):
            find(small, "c", attributes=[name])
    with pytest.raises(InvalidQueryError, match="60 words"):
        find(small, " ".join(map(str, range(61))))
    with pytest.raises(InvalidQueryError, match="1,000 characters"):
        FIND_ITEMS.read_call(pb.FindItemsRequest(text="x" * 1_001))


def test_a_scan_has_its_own_lane_and_ends_when_its_caller_has_gone(small):
    size = IndexSize(10, 2, flat=False)
    cost = FIND_ITEMS.cost(TypedText("c"), size)
    assert lanes.lane_for(9, cost, 2) == lanes.lane_on_disk(9, cost, size) == lanes.TEXT_SCANS
    token = caller.set(SimpleNamespace(gone=True))
    with pytest.raises(CallerGoneError):
        find(small, "c")
    caller.reset(token)
