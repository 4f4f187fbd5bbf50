"""Each method against gensim's, on a freshly trained model and random inputs."""

import inspect
import json

import numpy as np
import pytest
from gensim.models import KeyedVectors

from harness.programs import Server
from tests.oracle import assert_same_page, keys_of
from tests.samples import real_data
from tonari import Client, InvalidQueryError, UnknownKeyError
from tonari_builder import build
from tonari_index import Index

METHODS = [
    "get_vector",
    "get_mean_vector",
    "similarity",
    "n_similarity",
    "distance",
    "distances",
    "doesnt_match",
    "rank",
    "closer_than",
    "most_similar_to_given",
    "most_similar_cosmul",
    "similar_by_key",
    "similar_by_word",
    "similar_by_vector",
]


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def wv(model):
    return model.wv


@pytest.fixture
def some(wv, rng):
    return rng.choice(wv.index_to_key, 12, replace=False).tolist()


def test_most_similar_with_weights_negatives_and_exclusions(words, wv, some, rng):
    vector = rng.normal(size=wv.vector_size).astype(np.float32)
    positive, strength = [some[0], (some[1], 2.5), (some[2], -0.3), vector / 5], rng.uniform(0, 2)
    theirs = wv.most_similar(positive, [some[3], (some[4], -strength)], topn=60)
    exclude = keys_of(theirs[:5] + theirs[8:30:2])
    ours = words.most_similar(
        positive, [some[3], (some[4], strength)], 20, exclude=exclude, exact=True
    )
    assert_same_page(ours, [pair for pair in theirs if pair[0] not in exclude][:20])


def test_similar_by(words, wv, some):
    key, vector = some[0], wv[some[1]] * 3
    assert_same_page(words.similar_by_key(key, exact=True), wv.similar_by_key(key))
    assert_same_page(words.similar_by_word(key, 3, 50), wv.similar_by_word(key, 3, 50))
    assert_same_page(words.similar_by_vector(vector, exact=True), wv.similar_by_vector(vector))


def test_cosmul(words, wv, some):
    positive, negative = [*some[:2], wv.get_vector(some[5], norm=True)], some[2:4]
    theirs = wv.most_similar_cosmul(positive, negative, topn=15)
    for ours, expected in (
        (words.most_similar_cosmul(positive, negative), theirs[:10]),
        (words.most_similar_cosmul(positive, negative, exclude=keys_of(theirs[:5])), theirs[5:]),
        (words.most_similar_cosmul(some[0]), wv.most_similar_cosmul(some[0])),
    ):
        assert keys_of(ours) == keys_of(expected)
        assert dict(ours) == pytest.approx(dict(expected), rel=1e-4)


@pytest.mark.parametrize(("pre", "post"), [(True, False), (False, False), (False, True)])
def test_vectors(words, wv, some, rng, pre, post):
    np.testing.assert_allclose(words.get_vector(some[0], pre), wv.get_vector(some[0], pre), 1e-6)
    keys, weights = [*some[:3], "no-such-word", wv[some[4]]], rng.normal(size=5).tolist()
    for given in (None, weights):
        ours, theirs = (it.get_mean_vector(keys, given, pre, post) for it in (words, wv))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
        assert ours.dtype == theirs.dtype


def test_scores(words, wv, some):
    a, b = some[:2]
    for name, arguments in (
        ("similarity", (a, b)),
        ("distance", (a, b)),
        ("n_similarity", (some[:3], [*some[3:7], "no-such-word"])),
        ("distances", (a,)),
        ("distances", (a, some)),
        ("distances", (wv[a] * 7, some)),
    ):
        ours, theirs = (getattr(it, name)(*arguments) for it in (words, wv))
        np.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg=name)


def test_choices(words, wv, some):
    a, b = some[:2]
    for name, arguments in (
        ("doesnt_match", ([*some[:5], "no-such-word"],)),
        ("most_similar_to_given", (a, some[1:])),
        ("rank", (a, b)),
        ("rank", (a, a)),
        ("closer_than", (a, b)),
    ):
        assert getattr(words, name)(*arguments) == getattr(wv, name)(*arguments), name


def test_errors_are_caught_as_gensims_are(words):
    for name, arguments in (
        ("get_vector", ["no-such-word"]),
        ("similarity", ["police", "no-such-word"]),
        ("distances", ["police", ["no-such-word"]]),
        ("rank", ["police", "no-such-word"]),
        ("closer_than", ["no-such-word", "police"]),
        ("most_similar_cosmul", ["no-such-word"]),
        ("get_mean_vector", [["no-such-word"], None, True, False, False]),
    ):
        with pytest.raises(UnknownKeyError, match="'no-such-word'"):
            getattr(words, name)(*arguments)
    for name, arguments in (
        ("doesnt_match", [["no-such-word"]]),
        ("get_mean_vector", [[]]),
        ("get_mean_vector", [["police"], [1, 2]]),
        ("n_similarity", [[], ["police"]]),
        ("most_similar_to_given", ["police", []]),
        ("distances", [np.ones(3)]),
        ("most_similar_cosmul", [words.list_keys(0, 900)]),
    ):
        with pytest.raises(InvalidQueryError):
            getattr(words, name)(*arguments)


@pytest.mark.parametrize("name", METHODS)
def test_argument_names_and_defaults_are_gensims(name):
    ours, theirs = (
        inspect.signature(getattr(it, name)).parameters for it in (Client, KeyedVectors)
    )
    named = [(it.name, it.default) for it in ours.values() if it.kind is not it.VAR_KEYWORD]
    assert named == [(it.name, it.default) for it in theirs.values()]


def test_mapping_syntax(server, indexes, wv):
    with Client(server.address, "words") as client, Index.open(indexes / "words") as index:
        for it in (client, index):
            np.testing.assert_allclose(it["police"], wv["police"], 1e-6)
            np.testing.assert_allclose(it[["police", "fire"]], wv[["police", "fire"]], 1e-6)
            assert ("police" in it, "no-such-word" in it, None in it) == (True, False, False)
            assert (len(it), it.vector_size) == (len(wv), wv.vector_size)
            assert it.index_to_key == wv.index_to_key


def test_gensim_3_6_files_give_their_stored_answer(tmp_path):
    folder, files = real_data("gensim-3.6"), ["w2v.model", "w2v.kv", "w2v.bin"]
    stored = json.loads((folder / "most_similar_police_fire.json").read_text())
    for name in files:
        build(folder / name, tmp_path / name)
    with Server(*(tmp_path / name for name in files)) as server:
        for name in files:
            with Client(server.address, name) as client:
                for skip in (0, 3):
                    options = {"topn": len(stored) - skip, "exclude": keys_of(stored[:skip])}
                    result = client.most_similar(["police", "fire"], exact=True, **options)
                    assert_same_page(result, stored[skip:])
