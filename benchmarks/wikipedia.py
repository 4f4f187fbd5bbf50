"""Compare Tonari with the wikipedia2vec package, on a synthetic model of a Wikipedia's size.

The package, the model and the index are kept in FOLDER, so that a second run only times queries.
Memory is the peak resident set of `tonari build`, mapped files included. Needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.synthetic import synthetic_rows
from benchmarks.wikipedia_agreement import ROUNDING, TOPN, compare, same_page
from benchmarks.wikipedia_peer import peer
from harness.programs import TONARI, Server
from harness.wikipedia2vec_files import write_model
from tonari import Client, Query, Result, TonariError
from tonari_index import Index

ENTITY_SHARE, REDIRECT_SHARE = 0.6, 0.35
ROUNDS, QUERIES_PER_ROUND = 3, 200
PEER_QUERIES_PER_ROUND = 5
"""The package does the same work for every query, so a few are enough."""
PEER = "wikipedia2vec"
FILTERS = {"all rows": None, "entities only": {"kind": "entity"}}


def make_model(base: Path, count: int, path: Path) -> None:
    rng, entities = np.random.default_rng(0), int(count * ENTITY_SHARE)
    vectors = np.concatenate(list(synthetic_rows(np.load(base), count)))
    # Katakana, because Japanese keys take more memory than ASCII ones.
    letters = rng.integers(ord("ァ"), ord("ヶ"), (count, 8), np.uint32).view("U8")[:, 0].tolist()
    words = [f"{letters[row][:3]}{row}" for row in range(entities, count)]
    titles = [f"{letters[row]} ({row})" for row in range(entities)]
    targets = rng.integers(entities, size=round(count * REDIRECT_SHARE)).tolist()
    redirects = {f"{letters[target]} {at}": titles[target] for at, target in enumerate(targets)}
    write_model(path.with_suffix(".part"), words, titles, redirects, vectors)
    path.with_suffix(".part").rename(path)


def measure_build(model: Path, index_dir: Path) -> dict[str, float]:
    start = time.perf_counter()
    process = subprocess.Popen([*TONARI, "build", model, index_dir], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), "tonari build")
    return {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * 1024,
    }


def prepare(base: Path, count: int, model: Path, index_dir: Path) -> None:
    record = model.with_suffix(".json")
    if not model.exists():
        # A child's peak memory starts at its parent's, so this process must stay small.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(make_model, base, count, model).result()
    if not (record.exists() and index_dir.exists()):
        record.write_text(json.dumps(measure_build(model, index_dir)), encoding="utf-8")
    built, info = json.loads(record.read_text(encoding="utf-8")), Index.open(index_dir).info()
    print(
        f"{info.count:,} x {info.dimensions} synthetic rows and {info.aliases:,} redirects: built "
        f"in {built['seconds']:.0f} s ({built['cpu_seconds']:.0f} s of CPU), with a peak of "
        f"{built['peak_bytes'] / 1e9:.2f} GB."
    )


def recall(page: Result, truth: Result) -> float:
    return sum(score >= truth[-1][1] - ROUNDING for _, score in page) / len(truth)


def time_queries(model: Path, index_dir: Path, folder: Path) -> None:
    index = Index.open(index_dir)
    rows = np.random.default_rng(1).choice(len(index), (ROUNDS, QUERIES_PER_ROUND), replace=False)
    key_of = {row: index.list_keys(row, 1)[0] for row in rows.ravel().tolist()}
    truths = {}
    for name, where in FILTERS.items():
        queries = [Query(key, topn=TOPN, where=where, exact=True) for key in key_of.values()]
        truths[name] = dict(zip(key_of, index.most_similar_batch(queries), strict=True))

    # The package and the server inherit the one core, and all take turns on it.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    seconds: dict[str, list[float]] = {}
    recalls: dict[str, list[float]] = {}
    with peer(folder, model) as ask, Server(index_dir) as server, Client(server.address) as client:
        ask("neighbours", [0], TOPN)
        for some in rows.tolist():
            few = some[:PEER_QUERIES_PER_ROUND]
            spent, pages = ask("neighbours", few, TOPN)
            seconds.setdefault(PEER, []).append(spent / len(few))
            for row, page in zip(few, pages, strict=True):
                if not same_page(index, key_of[row], truths["all rows"][row], page):
                    sys.exit(f"Error: the exact neighbours of row {row} differ from the package's.")
                recalls.setdefault(PEER, []).append(recall(page, truths["all rows"][row]))
            for way, target in {"in process": index, "over gRPC": client}.items():
                for name, where in FILTERS.items():
                    target.most_similar(index.list_keys(0, 1), where=where)
                    start = time.perf_counter()
                    pages = [target.most_similar(key_of[at], topn=TOPN, where=where) for at in some]
                    spent, label = time.perf_counter() - start, f"Tonari {way}, {name}"
                    seconds.setdefault(label, []).append(spent / len(some))
                    recalls.setdefault(label, []).extend(
                        map(recall, pages, map(truths[name].get, some))
                    )

    print("\n| | ms a query | Range of the rounds | Recall | Speed-up |\n|---|---|---|---|---|")
    for label, times in seconds.items():
        print(
            f"| {label} | {median(times) * 1e3:.2f} "
            f"| {min(times) * 1e3:.2f} to {max(times) * 1e3:.2f} | {fmean(recalls[label]):.3f} "
            f"| {median(seconds[PEER]) / median(times):,.0f}x |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wikipedia", description=__doc__)
    parser.add_argument("base", type=Path, help="a .npy file of real vectors")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="needs about 3 GB")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--build-only", action="store_true", help="do not time queries")
    parser.add_argument(
        "--compare",
        type=Path,
        nargs="+",
        default=[],
        metavar="MODEL",
        help="also check that both give the same answers on these small .pkl models",
    )
    given = parser.parse_args()
    if given.rows < ROUNDS * QUERIES_PER_ROUND:
        parser.error(f"--rows must be at least {ROUNDS * QUERIES_PER_ROUND}")
    for path in (given.base, *given.compare):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    name = f"{given.base.stem}-{given.rows}"
    model, index_dir = given.folder / f"{name}.pkl", given.folder / name
    try:
        given.folder.mkdir(parents=True, exist_ok=True)
        prepare(given.base, given.rows, model, index_dir)
        agreed = [compare(small, given.folder) for small in given.compare]
        if not all(agreed):
            sys.exit("Error: Tonari and the package disagree.")
        if not given.build_only:
            time_queries(model, index_dir, given.folder)
    except (OSError, ValueError, TonariError, subprocess.CalledProcessError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
