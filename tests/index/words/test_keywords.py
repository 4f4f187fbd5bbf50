"""What a typed word finds, and what is refused. The property tests judge the scores."""

import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tonari import InvalidQueryError, LimitError
from tonari_builder import BuildError, build, compact, create
from tonari_index import Index
from tonari_index.text import documents, postings

NAMES = {
    "85123A": "WHITE HANGING HEART T-LIGHT HOLDER",
    "85123B": "Crème brûlée dish™, 500ml",
    "board": "A board for x86-64",
    "decoy": "64 x86 board",
    "libc6-dev": "ＧＮＵ C Library",
    "libc6-dev-i386": "libc6-dev libc6-dev",
    "tokyo": "東京タワーのお茶と黒い猫、ｶﾞｲﾄﾞ付き",
    "kyoto": "京都の3つの寺",
    "seoul": "서울에서 산 책을",
    "beijing": "北京大学的猫粮",
    "coat": "Men’s coat from Łódź, £1,299.00 🇯🇵",
    "bit": "Women's 5.2mm bit, Galaxy24, スマホとマートフォン",
    "odd": 'AND "NOT" <b>bold</b> 🏮 İstanbul οδός Straße soft\u00adware',
}


def built(path, names=NAMES, **options):
    items = pd.DataFrame({"key": list(names), "name": list(names.values()), "new": True, "n": 7})
    vectors = np.random.default_rng(0).normal(size=(len(names), 4))
    build(vectors, path, keys=list(names), items=items, **{"keywords": "key,name"} | options)
    return Index.open(path)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return built(tmp_path_factory.mktemp("words") / "shop")


def found(page):
    return [key for key, _ in page]


@pytest.mark.parametrize(
    ("typed", "keys"),
    [
        ("85123a", ["85123A"]),
        ("８５１２３Ａ", ["85123A"]),
        ("85123", ["85123B", "85123A"]),
        ("X86_64", ["board", "decoy"]),
        (" LIBC6-DEV ", ["libc6-dev", "libc6-dev-i386"]),
        ("light", ["85123A"]),
        ("creme bru\u0302le\u0301e", ["85123B"]),
        *((it, ["85123B"]) for it in ("dish", "500", "ml")),
        *((it, ["coat"]) for it in ("men's", "lodz", "1299", "🇯🇵")),
        ("gnu", ["libc6-dev"]),
        *((it, ["tokyo"]) for it in ("東京", "タワー", "お茶", "ガイド", "黒")),
        *((it, ["kyoto"]) for it in ("京都", "3つ", "寺")),
        ("猫", ["beijing", "tokyo"]),
        ("大学", ["beijing"]),
        *((it, ["seoul"]) for it in ("서울", "책")),
        *((it, ["odd"]) for it in ("-and", "NOT", "<b>", "🏮\ufe0f", "istanbul", "ΟΔΟΣ")),
        *((it, ["odd"]) for it in ("STRASSE", "software", 'name:"bold*')),
        *((it, []) for it in ("", " ", '"*" (', "unheard", "hearts", "\0")),
    ],
)
def test_typed_words_find_their_items(index, typed, keys):
    assert found(page := index.search(typed)) == keys
    assert page == index.search(typed, exact=True)


@pytest.mark.parametrize(
    "typed",
    ["東京", "お茶", "タワーのお", "heart white", "dev libc6", "책", "スマートフォン", "2.5"],
)
def test_a_match_passes_the_same_items_with_postings_and_without(index, tmp_path, typed):
    wanted = [key for key, it in NAMES.items() if all(map(it.lower().__contains__, typed.split()))]
    for each in (index, built(tmp_path / "bare", keywords=None)):
        assert list(each.list_items({"name": {"match": typed}})) == wanted


def test_a_match_is_of_its_own_attribute_and_not_of_the_key(index):
    assert (index.count({"name": {"match": "tokyo"}}), found(index.search("tokyo"))) == (
        0,
        ["tokyo"],
    )


def test_an_alias_is_not_the_key(tmp_path):
    assert built(tmp_path / "shop", aliases={"lamp": "85123A"}).search("lamp") == []


def test_a_language_stems_words_and_leaves_codes(tmp_path):
    index = built(tmp_path / "shop", NAMES | {"a": "ab12s", "b": "ab12"}, language="English")
    assert found(index.search("hearts hang")) == ["85123A"]
    assert (found(index.search("ab12s")), index.info().language) == (["a"], "english")
    assert index.count({"name": {"match": "boards"}}) == 2
    assert found(index.search("galaxy")) == ["bit"]
    with pytest.raises(BuildError, match="without its language english"):
        built(tmp_path / "shop")


def test_japanese_by_dictionary_finds_whole_words(tmp_path):
    names = {"tokyo": "東京都に住む", "kyoto": "京都に住む", "long": "ア" * 100_000}
    assert found(built(tmp_path / "pairs", names).search("京都")) == ["kyoto", "tokyo"]
    names |= {"case": "スマホケース", "seoul": "서울에서"}
    index = built(tmp_path / "words", names, language="japanese")
    pages = [found(index.search(it)) for it in ("京都", "スマホ", "ケース", "서울")]
    assert pages == [["kyoto"], ["case"], ["case"], ["seoul"]]


@pytest.mark.parametrize("shards", [1, 2])
def test_search_puts_a_key_first_that_others_outscore(tmp_path, shards):
    names = {f"n{row}": "bochs macbook" for row in range(9)} | {
        "bochs": "",
        "Bochs": "",
        "MacBook": "",
    }
    index = built(tmp_path / "shop", names, shards=shards)
    for typed, key in {
        "bochs": "bochs",
        " Bochs": "Bochs",
        "BOCHS": "Bochs",
        "macbook": "MacBook",
    }.items():
        far = {"positive": -index.get_vector(key)}
        scores = dict(index.most_similar(topn=12, keywords=typed, **far))
        page = index.search(typed, 12, **far)
        assert (page[0][0], dict(page)) == (key, scores)
        assert next(iter(scores)) != key
        assert found(index.search(typed, pin={"n3": 1}, **far))[:2] == ["n3", key]
        assert key not in found(index.search(typed, exclude=key, **far))


@pytest.mark.parametrize("typed", ["", " * "])
def test_a_deletion_is_refused_if_its_match_has_no_word(index, typed):
    with pytest.raises(InvalidQueryError, match="nothing was deleted"):
        index.delete(where={"$not": {"name": {"match": typed}}})


def test_postings_that_are_sorted_in_parts_are_the_same(tmp_path):
    rng = np.random.default_rng(0)
    names = {f"K{row}": " ".join(f"w{it}" for it in rng.zipf(1.5, 9)) for row in range(900)}
    built(tmp_path / "whole", names)
    with (
        mock.patch.object(postings, "POSTINGS_PER_STEP", 50),
        mock.patch.object(documents, "WORDS_PER_BATCH", 300),
    ):
        built(tmp_path / "parts", names)
    whole, parts = (
        {it.name: it.read_bytes() for it in (tmp_path / name).rglob("words.*")}
        for name in ("whole", "parts")
    )
    assert (whole, len(whole)) == (parts, 3)


def test_a_merge_keeps_postings_only_while_no_text_has_changed(tmp_path):
    index = built(path := tmp_path / "shop", live=True)

    def file_after(values):
        index.update_attributes("board", values)
        compact(path)
        return next(path.glob("versions/*/words.entries.npy")).stat().st_ino

    first = next(path.glob("versions/*/words.entries.npy")).stat().st_ino
    assert file_after({"n": 8}) == first != file_after({"name": "plank"})
    assert found(Index.open(path).search("plank x86")) == ["board", "decoy"]


def test_an_empty_index_finds_the_words_and_numbers_that_it_is_given(tmp_path):
    create(path := tmp_path / "new", 2, keywords=["title", "code"])
    index = Index.open(path)
    assert index.search("red") == []
    index.upsert(["a", "b"], np.eye(2), [{"title": "Red", "code": 12}, {"code": 13}])
    assert [found(index.search(it)) for it in ("red", "13", "B")] == [["a"], ["b"], ["b"]]
    index.update_attributes("a", {"code": 0.5})
    compact(path)
    assert [found(Index.open(path).search(it)) for it in ("13", "12", "0.5")] == [["b"], [], ["a"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keywords": "key,title"}, 'names "title", and there is no such attribute.*"name"'),
        ({"keywords": "new"}, "boolean and so has no words"),
        ({"keywords": 3}, "takes names such as key,name"),
        ({"language": "klingon"}, "Leave it out.*english"),
        ({"language": "english", "keywords": None}, "--keywords, which was not given"),
    ],
)
def test_a_bad_option_names_its_cure(tmp_path, options, message):
    with pytest.raises(BuildError, match=message.replace('"', ".")):
        built(tmp_path / "shop", **options)


def test_a_build_that_drops_keywords_needs_force(tmp_path):
    built(path := tmp_path / "shop")
    [manifest] = path.glob("versions/*/manifest.json")
    assert "keywords" in json.loads(manifest.read_text())["requires"]
    with pytest.raises(BuildError, match=r"without the words of .name. \(--keywords\)"):
        built(path, keywords="key")
    bare = built(path, keywords=None, force=True)
    for ask in (lambda: bare.search("red"), lambda: bare.most_similar(keywords="red")):
        with pytest.raises(InvalidQueryError, match="Build it with --keywords"):
            ask()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keywords": "a" * 10_001}, LimitError, "at most 10,000"),
        ({"keywords": ["red"]}, InvalidQueryError, "in one string"),
        ({"keywords": "red", "min_score": 0.1}, InvalidQueryError, "needs an input"),
        ({"keywords": "board", "keyword_weight": 1e39}, InvalidQueryError, "smaller weights"),
        (
            {"keywords": "a", "where": {"name": {"not": {"match": "a"}}}},
            InvalidQueryError,
            "negate",
        ),
        ({"keywords": "a", "where": {"n": {"match": "7"}}}, InvalidQueryError, "text and tags"),
        ({"keywords": "a", "where": {"name": {"match": 7}}}, InvalidQueryError, "in one string"),
    ],
)
def test_a_bad_query_names_its_cure(index, options, error, message):
    with pytest.raises(error, match=message):
        index.most_similar(**options)
