import bz2
import pickle
import sys

import numpy as np
import pytest
from marisa_trie import RecordTrie, Trie

from harness.wikipedia2vec_files import write_export, write_model

WORDS = ["_", "__", "2", "\u3000", "york"]
TITLES = ["New York", "Apollo 11", "くまモン", "OS\u00a0X"]
REDIRECTS = {"Big Apple": "New York", "くまもん": "くまモン"}
VECTORS = np.random.default_rng(0).normal(size=(9, 4)).round(3)


class Dictionary:
    """As old files hold it: the tries are objects, in attributes."""

    def __init__(self, *, word_dict, entity_dict, redirect_dict, word_stats, entity_stats, meta):
        self._word_dict = Trie().frombytes(word_dict)
        self._entity_dict = Trie().frombytes(entity_dict)
        self._redirect_dict = RecordTrie("<I").frombytes(redirect_dict)
        self._word_stats, self._entity_stats = word_stats, entity_stats
        self._entity_offset, self.language = len(self._word_dict), meta["language"]


class CythonDictionary(Dictionary):
    def __getstate__(self):
        return tuple(value for _, value in sorted(vars(self).items()))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "variation",
    [{}, {"spare_stats": 3}, {"dictionary": Dictionary}, {"dictionary": CythonDictionary}],
)
def test_model(read, write, tmp_path, variation, compressed):
    path = tmp_path / "wiki.pkl"
    keys = write_model(path, WORDS, TITLES, REDIRECTS, VECTORS, **variation)
    outcome = read(write("wiki.pkl.bz2", bz2.compress(path.read_bytes())) if compressed else path)
    outcome.assert_holds(keys, VECTORS)
    assert outcome.format == "wikipedia2vec"
    assert sorted(outcome.aliases) == [
        ("ENTITY/Big_Apple", "ENTITY/New_York"),
        ("ENTITY/くまもん", "ENTITY/くまモン"),
    ]
    assert {name: values.tolist() for name, values in outcome.attributes.items()} == {
        "kind": ["word"] * 5 + ["entity"] * 4,
        "count": list(range(10, 19)),
        "doc_count": list(range(1, 10)),
    }


def test_attributes_stay_with_their_rows_when_some_are_dropped(read, tmp_path):
    vectors = VECTORS.copy()
    vectors[1] = np.nan
    write_model(tmp_path / "wiki.pkl", WORDS, TITLES, REDIRECTS, vectors)
    outcome = read(tmp_path / "wiki.pkl", drop_invalid=True, limit=6)
    assert outcome.attributes["count"].tolist() == [10, 12, 13, 14, 15]
    assert outcome.attributes["kind"].tolist() == ["word"] * 4 + ["entity"]


@pytest.mark.parametrize("style", ["default", "word2vec", "glove"])
def test_text_exports_give_the_same_keys(read, tmp_path, style):
    keys = write_export(tmp_path / "wiki.txt", style, WORDS, TITLES, VECTORS)
    outcome = read(tmp_path / "wiki.txt")
    outcome.assert_holds(keys, VECTORS)
    assert outcome.attributes["kind"].tolist() == ["word"] * 5 + ["entity"] * 4
    assert (outcome.aliases, outcome.notes) == ([], ())


def test_a_title_that_ends_in_a_number_does_not_add_a_dimension(read, tmp_path):
    keys = write_export(tmp_path / "wiki.txt", "default", [], ["Apollo 11"], VECTORS[:1])
    read(tmp_path / "wiki.txt").assert_holds(keys, VECTORS[:1])


def test_refusals(refusal, write, tmp_path, monkeypatch):
    path = tmp_path / "wiki.pkl"
    write_model(path, WORDS, TITLES, REDIRECTS, VECTORS)
    assert "truncated" in refusal(write("cut.pkl", path.read_bytes()[:300]))
    assert "--format wikipedia2vec" in refusal(write("wiki.bin", path.read_bytes()))
    assert "not a trained Wikipedia2Vec" in refusal(write("a.pkl", pickle.dumps({"a": [1.0]})))
    monkeypatch.setitem(sys.modules, "marisa_trie", None)
    assert 'pip install ".[wikipedia]"' in refusal(path)


@pytest.mark.parametrize(
    ("name", "words", "entities", "redirects", "alias"),
    [
        ("jawiki_small.pkl", 14_413, 10_678, 6, ("ENTITY/地学", "ENTITY/地球科学")),
        ("enwiki_small.pkl", 9_045, 16_861, 37, ("ENTITY/AfricA", "ENTITY/Africa")),
    ],
)
def test_real_models(read, real_data, name, words, entities, redirects, alias):
    outcome = read(real_data / "wikipedia2vec" / name)
    assert outcome.attributes["kind"].tolist() == ["word"] * words + ["entity"] * entities
    assert len(outcome.aliases) == redirects
    assert alias in outcome.aliases
