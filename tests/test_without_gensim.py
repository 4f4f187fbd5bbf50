"""On Python 3.14 gensim is not installed. What needs it says so, and the rest works."""

import pytest
from gensim.models import FastText, Word2Vec
from gensim.models.fasttext import save_facebook_model
from gensim.test.utils import common_texts

from harness.programs import refusal, tonari
from tests.oracle import assert_same_page
from tonari_index import Index

SMALL = {"vector_size": 8, "min_count": 1, "workers": 1}


@pytest.fixture
def without_gensim(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['gensim'] = None")
    return {"PYTHONPATH": str(tmp_path)}


def test_the_demo_says_so(without_gensim):
    assert "The demo needs gensim" in refusal("demo", env=without_gensim)


@pytest.mark.parametrize("save", [FastText.save, save_facebook_model])
def test_a_fasttext_model_says_so(tmp_path, without_gensim, save):
    save(FastText(common_texts, bucket=50, **SMALL), str(tmp_path / "model"))
    said = refusal("build", tmp_path / "model", tmp_path / "index", env=without_gensim)
    assert "needs gensim" in said
    assert ".vec" in said


def test_a_model_that_gensim_saved_is_read_without_it(tmp_path, without_gensim):
    model = Word2Vec(common_texts, **SMALL)
    model.save(str(tmp_path / "model"))
    tonari("build", tmp_path / "model", tmp_path / "index", env=without_gensim, check=True)
    page = Index.open(tmp_path / "index").most_similar("graph")
    assert_same_page(page, model.wv.most_similar("graph"))
