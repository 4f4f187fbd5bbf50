"""Judge pages by words and a vector against `exact=True`, under each kind of option."""

import time
from collections.abc import Callable

import numpy as np

from benchmarks.measuring import keep_to_one_core, print_table
from benchmarks.searching import typed
from benchmarks.searching.corpora import Corpus
from benchmarks.searching.speed import unrelated
from tonari import Result
from tonari_index import Index

TIE = 1e-6


def workloads(index: Index, corpus: Corpus) -> dict[str, Callable[[dict], dict]]:
    """Each gives the options to add to a query."""
    sections = corpus.items["section"].value_counts(normalize=True)
    small = (sections - 0.01).abs().idxmin()

    def best(count: int, **query: object) -> dict:
        return {"exclude": index.most_similar(topn=count, exact=True, **query)}

    fixed = {
        "Top 10, by the vector alone": {"keywords": None},
        "Top 10": {},
        "Top 100": {"topn": 100},
        "Top 1,000": {"topn": 1_000},
        "Offset 50": {"offset": 50},
        "Weight 0.2": {"keyword_weight": 0.2},
        "Weight 5": {"keyword_weight": 5},
        "Weight -1": {"keyword_weight": -1},
        "A filter that most pass": {"where": {"kilobytes": {"lt": 2_000}}},
        "The largest section": {"where": {"section": sections.index[0]}},
        "A section of 1%": {"where": {"section": small}},
        "A boost": {"boost": {"dependents": {"log": 0.05}}},
        "One for each section": {"group_by": "section"},
    }
    return {name: lambda _, it=it: it for name, it in fixed.items()} | {
        "Less its best 250": lambda it: best(250, **it),
        "Less its best 5,000": lambda it: best(5_000, **it),
        "Less the vector's best 1,000": lambda it: best(1_000, positive=it["positive"]),
    }


def run(corpus: Corpus, queries: int, rebuild: bool) -> None:
    index = Index.open(corpus.index(rebuild=rebuild))
    asked = typed.with_vectors(corpus, queries)
    asked["Unrelated"] = unrelated(asked[typed.FEW])
    keep_to_one_core()

    def cell(each: list[dict]) -> str:
        pages, seconds = _timed(index, each)
        _, alone = _timed(index, [it | {"keywords": None, "keyword_weight": 1} for it in each])
        true = [index.most_similar(**it, exact=True) for it in each]
        return f"{np.mean(list(map(recall, pages, true))):.3f} ({seconds / alone:.1f}x)"

    print_table(
        ["Recall (time over the vector's alone)", *asked],
        (
            [name, *(cell([it | options(it) for it in each]) for each in asked.values())]
            for name, options in workloads(index, corpus).items()
        ),
    )


def recall(page: Result, true: Result) -> float:
    """An item that ties with the true page's last is as good as it."""
    assert len(page) == len(true), "A page was not full."
    if not true:
        return 1.0
    keys, last = dict(true), true[-1][1]
    return sum(key in keys or abs(score - last) <= TIE for key, score in page) / len(true)


def _timed(index: Index, queries: list[dict]) -> tuple[list[Result], float]:
    # The first call works out a filter's bitmap or a boost's column.
    index.most_similar(**queries[0])
    start = time.process_time()
    return [index.most_similar(**it) for it in queries], time.process_time() - start
