"""Every vector file that gensim ships and can load gives the keys and vectors that gensim does."""

from functools import partial
from pathlib import Path

import pytest
from gensim.models import KeyedVectors
from gensim.models.fasttext import load_facebook_vectors
from gensim.test.utils import datapath
from gensim.utils import SaveLoad

text = KeyedVectors.load_word2vec_format
binary = partial(text, binary=True)


def saved(path):
    model = SaveLoad.load(path)
    return next((vars(model)[name] for name in ("dv", "wv", "kv") if name in vars(model)), model)


FILES = [
    ("[EI][NT].1-10.*.txt", text, {}),
    ("crime-and-punishment.vec", text, {}),
    ("high_precision.kv.txt", text, {}),
    ("lee_fasttext.vec", text, {}),
    ("toy-model.vec", text, {}),
    ("word2vec_pre_kv_c", text, {}),
    ("test_glove.txt", partial(text, no_header=True), {}),
    ("pang_lee_polarity_fasttext.vec", partial(text, encoding="latin-1"), {"encoding": "latin-1"}),
    (
        "w2v_keyedvectors_load_test.modeldata",
        partial(text, unicode_errors="backslashreplace"),
        {"escape_bad_keys": True},
    ),
    ("*_vectors.bin", binary, {}),
    ("high_precision.kv.bin", binary, {}),
    ("crime-and-punishment.bin", load_facebook_vectors, {}),
    ("lee_fasttext*.bin", load_facebook_vectors, {}),
    ("non_ascii_fasttext.bin", load_facebook_vectors, {}),
    ("toy-model*.bin", load_facebook_vectors, {}),
    ("cp852_fasttext.bin", load_facebook_vectors, {"escape_bad_keys": True}),
    ("cp852_fasttext.bin", partial(load_facebook_vectors, encoding="cp852"), {"encoding": "cp852"}),
    ("compatible-hash-true.model", saved, {}),
    ("model-from-gensim-3.8.0.w2v", saved, {}),
    ("old_keyedvectors_320.dat", saved, {}),
    ("old_w2v_models/w2v_0.13.4.mdl", saved, {}),
    ("old_w2v_models/w2v_[1-3].*.mdl", saved, {}),
    ("poincare_test_3.4.0", saved, {}),
    ("word2vec_3.3", saved, {}),
    ("word2vec_old", saved, {}),
    ("word2vec_old_sep", saved, {}),
]


@pytest.mark.parametrize(("pattern", "load", "options"), FILES, ids=[case[0] for case in FILES])
def test_file_matches_gensim(read, pattern, load, options):
    paths = list(Path(datapath("")).glob(pattern))
    assert paths
    for path in paths:
        expected = load(str(path))
        read(path, **options).assert_holds(expected.index_to_key, expected.vectors)
