"""Measure search by words: its speed beside tantivy and bm25s, its recall and its pages.

Install the peers first: pip install -r benchmarks/searching/requirements.txt
"""

import argparse
from pathlib import Path

from benchmarks.searching import quality, recall, speed
from benchmarks.searching.corpora import MODEL, Corpus

ON_A_CORPUS = {
    "speed": (speed.beside_peers, 200, "keywords alone, beside tantivy and bm25s"),
    "hybrid": (speed.with_a_vector, 200, "words and a vector, beside the vector alone"),
    "recall": (recall.run, 40, "words and a vector under each option, against exact=True"),
    "live": (speed.when_live, 200, "a live index, with and without pending changes"),
    "build": (speed.building, 0, "the time to build postings, and their size"),
    "keys": (quality.package_keys, 1_000, "how often a package's name, typed whole, comes first"),
}
ON_AN_ARCHIVE = {
    "cranfield": (quality.cranfield, "NDCG at 10 of keywords, vectors and both, beside bm25s"),
    "retail": (quality.retail_keys, "how often a stock code, typed whole, comes first"),
    "livedoor": (quality.livedoor, "two nouns from a title, beside bm25s over MeCab's words"),
}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.searching", description=__doc__)
    add = parser.add_subparsers(required=True).add_parser
    for name, (run, queries, text) in ON_A_CORPUS.items():
        table = add(name, help=text)
        table.add_argument("data", type=Path, help="the stem of DATA.npy and DATA.items.jsonl")
        table.add_argument("cache", type=Path, help="a folder that keeps corpora and indexes")
        table.add_argument("--documents", type=int, help="grow the data to so many documents")
        table.add_argument("--queries", type=int, default=queries, help="of each kind")
        table.add_argument("--rebuild", action="store_true", help="build Tonari's index again")
        table.set_defaults(run=run)
    for name, (run, text) in ON_AN_ARCHIVE.items():
        table = add(name, help=text)
        table.add_argument("data", type=Path, help="a tar archive of that data set")
        if run is quality.livedoor:
            table.add_argument("--queries", type=int, default=10_000, help="at most")
        else:
            table.add_argument("--model", default=MODEL, help=f"(default: {MODEL})")
        table.set_defaults(run=run)
    return parser


def main() -> None:
    given = vars(parser().parse_args())
    if "cache" in given:
        given["corpus"] = Corpus(*map(given.pop, ("data", "cache", "documents")))
    given.pop("run")(**given)


if __name__ == "__main__":
    main()
