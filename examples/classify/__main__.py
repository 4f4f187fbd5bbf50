"""Classify the livedoor news corpus by Doc2Vec, by mean vectors from Tonari, and by both."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from joblib import Memory

from examples.classify import report
from examples.classify.corpus import InputError, read_corpus, tokenise
from examples.classify.features import doc2vec, find_entities, find_words
from examples.classify.svm import FOLDS, grid_search
from tonari import Client, TonariError


def classify(corpus: Path, client: Client, words: bool, out: Path, cache: Path | None) -> str:
    """Writes the table and the charts to `out`, and returns the table."""
    source = Path(client.info().source).name
    texts, categories = read_corpus(corpus, FOLDS.n_splits)
    out.mkdir(parents=True, exist_ok=True)
    cached = Memory(cache, verbose=0).cache

    _say(f"Tokenising {len(texts):,} articles")
    documents = cached(tokenise)(texts)

    sought, find = ("word", find_words) if words else ("entity", find_entities)
    _say(f"Fetching mean {sought} vectors")
    keys = [find(document, client) for document in documents]
    means = client.get_mean_vectors(keys, pre_normalize=False)
    if means.empty.all():
        remedy = "Serve Japanese vectors" if words else "For an index of words, pass --words"
        raise InputError(f"No {sought} of {source} occurs in any article. {remedy}.")

    _say("Training Doc2Vec")
    learned = cached(doc2vec)(documents)

    features = {
        "Doc2Vec": learned,
        f"Mean {sought} vector": np.asarray(means),
        "Both": np.hstack([learned, means]),
    }
    outcomes = {}
    for name, vectors in features.items():
        _say(f"Searching for the best SVM: {name}")
        outcomes[name] = cached(grid_search)(vectors, categories)

    table = report.table(outcomes, means.empty, sought)
    (out / "results.md").write_text(table, encoding="utf-8")
    report.draw_accuracy(outcomes, source, out / "accuracy.png")
    report.draw_confusion(outcomes, categories, source, out / "confusion.png")
    return table


def _say(step: str) -> None:
    print(f"{step}...", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.classify", description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds a folder of articles for each category")
    parser.add_argument("address", help="a Tonari server, such as 127.0.0.1:50051")
    parser.add_argument("--index", help="which index, if the server has several")
    parser.add_argument("--words", action="store_true", help="use word vectors, not entities")
    parser.add_argument(
        "--out", type=Path, default="classified", help="for the results (default: %(default)s)"
    )
    parser.add_argument("--cache", type=Path, help="a folder that keeps slow steps between runs")
    given = parser.parse_args(arguments)
    # joblib remarks on the second that it takes to note a corpus as an argument.
    warnings.filterwarnings("ignore", "Persisting input arguments")
    try:
        with Client(given.address, given.index) as client:
            print(classify(given.corpus, client, given.words, given.out, given.cache), end="")
    except (InputError, TonariError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(f"The table and the charts are in {given.out}.", file=sys.stderr)


if __name__ == "__main__":
    main()
