"""tantivy and bm25s at their quickest, each as a function from a query's string to ten keys."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.searching.corpora import Corpus, words

TOPN, K1, B = 10, 1.2, 0.75
Searcher = Callable[[str], list[str]]


def build_tantivy(corpus: Corpus, path: Path) -> None:
    """One thread with a large heap writes one segment, whose documents are in the rows' order."""
    import tantivy

    path.mkdir()
    schema = tantivy.SchemaBuilder().add_text_field("text", index_option="freq").build()
    writer = tantivy.Index(schema, str(path)).writer(2_000_000_000, 1)
    for text in corpus.texts:
        writer.add_document(tantivy.Document(text=text))
    writer.commit()
    writer.wait_merging_threads()


def open_tantivy(corpus: Corpus) -> list[Searcher]:
    """Give both ways to make a query, since either may be the quicker."""
    import tantivy

    if not (path := corpus.folder / "tantivy").exists():
        build_tantivy(corpus, path)
    index = tantivy.Index.open(str(path))
    searcher, schema, keys = index.searcher(), index.schema, corpus.keys
    assert (searcher.num_segments, searcher.num_docs) == (1, len(keys))
    term, any_of = tantivy.Query.term_query, tantivy.Query.boolean_query
    should = tantivy.Occur.Should

    def parsed(text: str) -> list[str]:
        query = index.parse_query(" ".join(words(text)), ["text"])
        return [keys[it.doc] for _, it in searcher.search(query, TOPN, False).hits]

    def assembled(text: str) -> list[str]:
        terms = [term(schema, "text", it, "freq") for it in words(text)]
        query = terms[0] if len(terms) == 1 else any_of([(should, it) for it in terms])
        return [keys[it.doc] for _, it in searcher.search(query, TOPN, False).hits]

    return [parsed, assembled]


def build_bm25s(corpus: Corpus, path: Path) -> None:
    import bm25s

    model = bm25s.BM25(k1=K1, b=B)
    model.index([words(it) for it in corpus.texts], show_progress=False)
    model.save(path)


def open_bm25s(corpus: Corpus) -> list[Searcher]:
    import bm25s

    if not (path := corpus.folder / "bm25s").exists():
        build_bm25s(corpus, path)
    model, keys = bm25s.BM25.load(path, override_params={"backend": "numba"}), corpus.keys
    assert model.backend == "numba"

    def search(text: str) -> list[str]:
        found = model.retrieve([words(text)], k=TOPN, show_progress=False, n_threads=1)
        return [keys[it] for it in found.documents[0].tolist()]

    return [search]


def bm25s_pages(
    documents: list[list[str]], queries: list[list[str]], k1: float = K1
) -> list[list[int]]:
    """Give the rows of each query's page, of those that match."""
    import bm25s

    model = bm25s.BM25(k1=k1, b=B)
    model.index(documents, show_progress=False)
    scores = (model.get_scores_from_ids(model.get_tokens_ids(it)) for it in queries)
    return [[row for row in np.argsort(-it, kind="stable")[:TOPN] if it[row] > 0] for it in scores]
