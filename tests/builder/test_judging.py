"""How many queries a measurement takes, and how seldom chance decides it."""

from types import SimpleNamespace

import numpy as np
import pytest

from tonari_builder.training import judging
from tonari_index.recall.workloads import WorkloadRecipe


def judged(recalls, aim):
    """Gives whether queries with these recalls pass, and how many of them were asked."""
    asked = []
    trial = SimpleNamespace(all_recalls=lambda cases: asked.extend(cases) or list(cases))
    fresh = SimpleNamespace(
        recipes={"plain": WorkloadRecipe(("key",), None)},
        draw=lambda counts: {name: recalls[:count] for name, count in counts.items()},
    )
    return judging.meets(judging.measure(trial, fresh, ["plain"], aim), aim), len(asked)


def trials(recall, aim=0.95, page=10):
    """With a `page` of 1, a query misses everything or nothing."""
    drawn = np.random.default_rng(0).binomial(page, recall, (300, 1_000)) / page
    return np.mean([judged(it.tolist(), aim) for it in drawn], axis=0)


@pytest.mark.parametrize(("recall", "aim"), [(0.955, 0.95), (0.992, 0.99), (0.81, 0.8)])
def test_a_sound_search_passes(recall, aim):
    assert trials(recall, aim)[0] >= 0.99


@pytest.mark.parametrize(("recall", "aim"), [(0.94, 0.95), (0.985, 0.99), (0.79, 0.8)])
def test_one_at_the_edge_of_the_slack_does_not(recall, aim):
    assert trials(recall, aim)[0] <= 0.1


def test_nor_does_one_that_misses_whole_pages_now_and_then():
    assert trials(0.93, page=1)[0] <= 0.04


def test_only_a_doubtful_workload_takes_many_queries():
    assert trials(0.98)[1] == 125
    assert trials(0.9)[1] == 125
    assert 400 < trials(0.948)[1] <= 1_000


def test_a_few_sample_queries_are_each_asked_once():
    assert judged([1, 0.9, 1, 0.9, 1], 0.95) == (True, 5)
