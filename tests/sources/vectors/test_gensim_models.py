"""gensim's models, saved and in memory, against gensim itself."""

import json
import os
import pickle

import numpy as np
import pytest
from gensim.models import Doc2Vec, FastText, KeyedVectors, Word2Vec
from gensim.models.doc2vec import TaggedDocument
from gensim.test.utils import common_texts
from gensim.utils import unpickle

SETTINGS = {"vector_size": 8, "min_count": 1, "workers": 1, "epochs": 1}
DOCUMENTS = [
    TaggedDocument(words, [n if n < 4 else f"d{n}"]) for n, words in enumerate(common_texts)
]


@pytest.fixture(scope="module")
def models():
    return {
        "word2vec": Word2Vec(common_texts, **SETTINGS),
        "fasttext": FastText(common_texts, bucket=50, **SETTINGS),
        "doc2vec": Doc2Vec(DOCUMENTS, sample=0, **SETTINGS),
    }


@pytest.fixture(params=["object", "file", "side files", "compressed side files"])
def stored(request, tmp_path):
    def stored(model):
        if request.param == "object":
            return model
        path = tmp_path / ("a.model.gz" if "compressed" in request.param else "a.model")
        model.save(str(path), sep_limit=1 if "side" in request.param else 2**20)
        return path

    return stored


@pytest.mark.parametrize("only_vectors", [False, True])
@pytest.mark.parametrize("name", ["word2vec", "fasttext"])
def test_word_vectors_and_counts(read, models, stored, name, only_vectors):
    words = models[name].wv
    outcome = read(stored(words if only_vectors else models[name]))
    outcome.assert_holds(words.index_to_key, words.vectors)
    assert outcome.attributes["count"].dtype == np.int64
    tokens = [token for text in common_texts for token in text]
    assert outcome.attributes["count"].tolist() == list(map(tokens.count, outcome.keys))


def test_doc2vec_gives_documents_or_words(read, models, stored):
    model = models["doc2vec"]
    source = stored(model)
    read(source).assert_holds(map(str, model.dv.index_to_key), model.dv.vectors)
    read(source, doc2vec_words=True).assert_holds(model.wv.index_to_key, model.wv.vectors)


def test_doc2vec_words_is_refused_where_there_are_none_to_take(refusal, models):
    assert "only to Doc2Vec" in refusal(models["word2vec"], doc2vec_words=True)
    assert "dbow_words=1" in refusal(Doc2Vec(DOCUMENTS, dm=0, **SETTINGS), doc2vec_words=True)


def test_counts_that_gensim_made_up_and_rows_that_it_left_free(read, write):
    vectors = KeyedVectors.load_word2vec_format(write("v.txt", "4 2\na 1 2\nb 3 4\na 5 6\nc 7 8\n"))
    outcome = read(vectors)
    outcome.assert_holds("abc", [[1, 2], [3, 4], [7, 8]])
    assert outcome.attributes == {}
    assert outcome.notes == ("Dropped 1 row that gensim left with no key.",)


def test_an_int_key_and_its_string_clash(refusal):
    vectors = KeyedVectors(2)
    vectors.add_vectors([1, "1"], np.eye(2))
    assert "1 (an int) and '1' (a string) clash" in refusal(vectors)


def test_missing_side_files_are_named(read, refusal, models, tmp_path):
    path = tmp_path / "a.model"
    models["word2vec"].save(str(path), sep_limit=1)
    (tmp_path / "a.model.syn1neg.npy").unlink()
    assert read(path).keys == models["word2vec"].wv.index_to_key
    (tmp_path / "a.model.wv.vectors.npy").unlink()
    message = refusal(path)
    assert "a.model.wv.vectors.npy" in message
    assert "a.model.syn1neg.npy" in message


@pytest.mark.parametrize("name", ["a.bin", "a.txt", "a.csv", "a.vec.gz"])
def test_a_pickle_under_a_data_name_needs_the_format(read, refusal, models, tmp_path, name):
    models["word2vec"].save(str(tmp_path / name))
    message = refusal(tmp_path / name)
    assert "--format gensim" in message
    assert "can run code" in message
    assert read(tmp_path / name, format="gensim").keys == models["word2vec"].wv.index_to_key


def test_a_model_loads_without_calling_what_else_it_refers_to(read, write, tmp_path):
    class Callback:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    model = Word2Vec(common_texts, **SETTINGS)
    model.callbacks = [Callback()]
    read(write("a.model", pickle.dumps(model))).assert_holds(
        model.wv.index_to_key, model.wv.vectors
    )
    assert not (tmp_path / "called").exists()


def test_a_pickle_cannot_write_over_a_file_through_a_memmap(refusal, write):
    class Overwriter:
        def __reduce__(self):
            return np.memmap, (str(kept), "uint8", "w+", 0, (4,))

    kept = write("kept.txt", "kept")
    for name in ("gensim", "wikipedia2vec"):
        refusal(write("a.model", pickle.dumps({"syn0": Overwriter()})), format=name)
    assert kept.read_text() == "kept"


def test_what_is_not_a_whole_trained_model(refusal, write, models):
    assert "truncated" in refusal(write("a.model", pickle.dumps(models["word2vec"])[:500]))
    assert "no keyed vectors" in refusal(write("a.model", pickle.dumps([1, 2])))
    assert "no rows" in refusal(Word2Vec())
    assert "--keys does not apply" in refusal(models["word2vec"], keys=["a"])


@pytest.mark.parametrize("name", ["w2v.model", "w2v.kv", "w2v.bin"])
def test_gensim_3_6_files_give_its_stored_answer(read, real_data, name):
    folder = real_data / "gensim-3.6"
    answer = json.loads((folder / "most_similar_police_fire.json").read_text())
    outcome = read(folder / name)
    inputs = [outcome.keys.index("police"), outcome.keys.index("fire")]
    query = outcome.vectors[inputs].sum(axis=0)
    scores = outcome.vectors @ query / np.linalg.norm(query)
    best = [row for row in np.argsort(-scores) if row not in inputs][: len(answer)]
    assert [outcome.keys[row] for row in best] == [key for key, _ in answer]
    np.testing.assert_allclose(scores[best], [score for _, score in answer], atol=1e-5)


def test_gensim_3_6_doc2vec(read, real_data):
    path = real_data / "gensim-3.6" / "d2v.model"
    model = unpickle(str(path))
    documents = vars(model)["docvecs"]
    keys = [*map(str, range(documents.max_rawint + 1)), *documents.offset2doctag]
    read(path).assert_holds(keys, documents.vectors_docs)
    read(path, doc2vec_words=True).assert_holds(vars(model.wv)["index2word"], model.wv.vectors)
