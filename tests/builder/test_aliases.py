"""`--aliases`: other names that work wherever a key does."""

import numpy as np
import pytest

from tonari_builder import SourceError, build
from tonari_index import Index

KEYS = ["007", "7", "NA", "ENTITY/New_York"]
VECTORS = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)


def built(tmp_path, aliases, name="aliases.csv"):
    if isinstance(aliases, str):
        (tmp_path / name).write_bytes(aliases.encode())
        aliases = tmp_path / name
    build(VECTORS, tmp_path / "shop", keys=KEYS, aliases=aliases)
    return Index.open(tmp_path / "shop")


@pytest.mark.parametrize(
    ("aliases", "name"),
    [
        ("alias,key\n0042,007\n42,7\nnull,NA\n", "a.csv"),
        ("0042,007\n42,7\nnull,NA", "a.csv"),
        ("0042\t007\n42\t7\nnull\tNA\n", "a.txt"),
        ("\ufeffOld ids;\r\n;\r\nKey;Alias\r\n007;0042\r\n;\r\n7;42\r\nNA;null\r\n", "a.csv"),
        ("alias,key,cost\n0042, 007 ,1250\n42,7,\nnull,NA,\n", "a.csv"),
        (
            '{"alias": "0042", "key": "007"}\n{"alias": 42, "key": 7}\n'
            '{"alias": "null", "key": "NA"}\n',
            "a.jsonl",
        ),
        ({"0042": "007", 42: 7, "null": "NA"}, ""),
    ],
    ids=["clean", "no-header", "tabs", "spreadsheet", "other-columns", "jsonl", "mapping"],
)
def test_every_form_gives_the_same_aliases(tmp_path, aliases, name):
    index = built(tmp_path, aliases, name)
    assert index.resolve(["0042", "42", "null", "alias"]) == ["007", "7", "NA", None]
    assert index.info().aliases == 3


def test_an_alias_works_wherever_a_key_does(tmp_path):
    index = built(tmp_path, {"a": "007", "b": "7"})
    assert index.most_similar("a") == index.most_similar("007")
    assert set(dict(index.most_similar("a", exclude="b"))) == {"NA", "ENTITY/New_York"}
    assert list(dict(index.most_similar("a", allow=["b", "7"]))) == ["7"]


def test_chains_are_followed_and_the_unusable_reported(tmp_path):
    index = built(tmp_path, "oldest,old\nold,7\nold,NA\nlost,gone\nx,y\ny,x\nNA,7\n007,007\n")
    assert index.resolve(["oldest", "old", "lost", "x", "NA"]) == ["7", "7", None, None, "NA"]
    assert {
        "Dropped aliases whose target is not in the index (3): 'lost', 'x', 'y'.",
        "Dropped aliases that are keys themselves, and so stay those keys (1): 'NA'.",
        "Kept the first target of aliases that were given several (1): 'old'.",
    } <= set(index.info().notes)


def test_both_spellings_of_an_entity_are_one_name(tmp_path):
    aliases = {
        "ENTITY/Big_Apple": "ENTITY/New York",
        "ENTITY/The City": "ENTITY/Big Apple",
        "ENTITY/New York": "7",
    }
    names = ["ENTITY/Big Apple", "ENTITY/The_City", "ENTITY/The City", "ENTITY/New York"]
    assert built(tmp_path, aliases).resolve(names) == ["ENTITY/New_York"] * 4


@pytest.mark.parametrize(
    ("aliases", "message"),
    [
        ("alias,key\nold,\n", "'old' that is not one alias and one key"),
        ("from,to,since\nold,7,2020\n", "no column 'alias'"),
    ],
)
def test_refusals(tmp_path, aliases, message):
    with pytest.raises(SourceError, match=message):
        built(tmp_path, aliases)
