"""Check the measures of the benchmark of search by words, and the corpus that it grows."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.searching import corpora, quality, recall


def test_ndcg_discounts_by_rank_and_is_out_of_the_best_page():
    assert quality.ndcg([5, 6, 7], {7}) == pytest.approx(0.5)
    assert quality.ndcg(range(10), set(range(30))) == pytest.approx(1)
    assert quality.ndcg([], {1}) == 0


def test_recall_takes_an_item_that_ties_with_the_last():
    true = [("a", 0.9), ("b", 0.5)]
    assert recall.recall([("a", 0.9), ("c", 0.5)], true) == 1
    assert recall.recall([("a", 0.9), ("c", 0.4)], true) == 0.5


def test_a_grown_corpus_has_new_names_and_vectors_that_follow_its_words():
    topics = np.arange(60) % 2
    items = pd.DataFrame({"key": [f"tool{it}" for it in range(60)], "section": topics.astype(str)})
    items["description"] = np.array(["a game", "a library"])[topics]
    grown, vectors = corpora.grow(items, np.eye(2, 16, dtype=np.float32)[topics], 2_000)
    assert grown["key"].is_unique
    assert grown["key"].str.partition("~")[0].nunique() > 10 * len(items)
    assert {word for it in grown["description"] for word in corpora.words(it)} == {
        "a",
        "game",
        "library",
    }
    assert (vectors.argmax(axis=1) == grown["description"].str.contains("library")).all()
