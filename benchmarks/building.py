"""Measure how the costs of a build and of a query grow, with the rows or with their dimensions.

    python -m benchmarks.building rows VECTORS.npy KEYS FOLDER [--peers lorann scann]
    python -m benchmarks.building dimensions VECTORS.npy FOLDER [--apart]

The first builds every tenth row, and then all. The second joins 1, 2 and 4 rows into each of the
same number of wider ones, and asks with further such rows. Recall is judged by NumPy. Tonari's
indexes stay in FOLDER, where `python -m benchmarks.peers --index` can use them.
"""

import argparse
import json
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import print_table
from benchmarks.peers import processes, sweep, systems, timing
from benchmarks.peers.corpus import Corpus, Extras, read_keys
from benchmarks.peers.system import Build, Given, built_once, usual_shapes
from benchmarks.peers.systems.tonari_rows import COMMAND, InProcess
from benchmarks.peers.workloads import LONG_PAGES, VECTOR_PAGES, WORKLOADS, draw_workloads

JOINED = (1, 2, 4)


class Source(NamedTuple):
    """These files are one of the sets to compare."""

    name: str
    vectors: Path
    keys: Path
    queries: np.ndarray | None


def _written(folder: Path, name: str, rows: np.ndarray, keys: list[str]) -> tuple[str, Path, Path]:
    np.save(vectors := folder / f"{name}.npy", rows)
    (listed := folder / f"{name}.keys.json").write_text(json.dumps(keys))
    return name, vectors, listed


def by_rows(given: argparse.Namespace) -> Iterator[Source]:
    rows, keys = np.load(given.vectors, mmap_mode="r"), read_keys(given.keys)
    queries = np.load(given.vector_queries) if given.vector_queries else None
    yield Source(*_written(given.folder, "tenth", rows[::10], keys[::10]), queries)
    yield Source("all", given.vectors, given.keys, queries)


def by_dimensions(given: argparse.Namespace) -> Iterator[Source]:
    rows, rng = np.load(given.vectors, mmap_mode="r"), np.random.default_rng(0)
    count, most = given.count, max(JOINED)
    if len(rows) < most * (count + given.queries):
        raise SystemExit(f"{len(rows):,} rows are too few to join. Lower --count or --queries.")
    order = rng.permutation(len(rows)) if given.apart else np.arange(len(rows))
    groups = order[: len(rows) // most * most].reshape(-1, most)
    asked = rng.permutation(groups[count:])[: given.queries]
    keys = [f"j{row}" for row in range(count)]
    for parts in JOINED:
        width = parts * rows.shape[1]
        name = f"{width}{'-apart' * given.apart}"
        files = _written(given.folder, name, rows[groups[:count, :parts]].reshape(-1, width), keys)
        yield Source(*files, rows[asked[:, :parts]].reshape(-1, width))


def _build_figures(label: str, build: Build) -> dict[str, tuple[float, str]]:
    return {
        f"{label}'s build, CPU s": (build.cpu_seconds, ""),
        f"{label}'s build, own MB": (build.own_bytes / 1e6, ""),
    }


def compare(sources: Sequence[Source], given: argparse.Namespace) -> None:
    """Each figure has a note, such as its recall."""
    figures, cells = [], []
    for source in sources:
        folder = given.folder / source.name
        command = [*COMMAND, "build", source.vectors, folder / "index", "--keys", source.keys]
        build = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
        own = _build_figures("Tonari", built_once(folder, "", build, not given.keep_tonari))
        figures.append(own)

        rows, extras = np.load(source.vectors, mmap_mode="r"), Extras(query_vectors=source.queries)
        corpus = Corpus(source.name, rows, read_keys(source.keys), extras, given.cache)
        told = Given(folder / "index", lorann=usual_shapes(corpus)[:1])
        for peer in (systems.named(name)(corpus, given.cache, told) for name in given.peers):
            own |= _build_figures(peer.label, peer.built(len(processes.CORES)))
        tonari = InProcess(corpus, given.cache, told)
        tonari.built(1)
        tonari.load()
        drawn = draw_workloads(corpus, given.workloads, given.queries, given.cache / corpus.digest)
        cells.append([(tonari, it) for it in drawn if tonari.answers(it)])

    with timing.quiet(processes.CORES[-1:]):
        for side_by_side in zip(*cells, strict=True):
            trials = [sweep.choose(*it).finalists[0] for it in side_by_side]
            turns = [
                partial(timing.times_of, tonari, trial, workload.queries, float("inf"))
                for (tonari, workload), trial in zip(side_by_side, trials, strict=True)
            ]
            rounds = [[fmean(turn()) for turn in turns] for _ in range(timing.ROUNDS)]
            name = f"`{side_by_side[0][1].name}`, us"
            for own, trial, means in zip(figures, trials, zip(*rounds, strict=True), strict=True):
                own[name] = 1e6 * median(means), f" ({trial.recall:.3f})"
    names = [it.name for it in sources]
    print_table(["", *names, "Growth"], (_row(name, figures) for name in figures[0]))


def _row(name: str, figures: list[dict[str, tuple[float, str]]]) -> list[str]:
    first, *rest = cells = [it[name] for it in figures]
    growth = ", ".join(f"{number / first[0]:.1f}x" for number, _ in rest) if first[0] else ""
    return [name, *(f"{number:,.0f}{note}" for number, note in cells), growth]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    rows, dimensions = commands.add_parser("rows"), commands.add_parser("dimensions")
    for command, sources in ((rows, by_rows), (dimensions, by_dimensions)):
        command.set_defaults(sources=sources)
        add = command.add_argument
        add("vectors", type=Path, help="a .npy matrix")
        if command is rows:
            add("keys", type=Path, help="a .json list of keys, or a file with one key a line")
            add("--vector-queries", type=Path, metavar="FILE.npy", help="vectors to ask with")
        else:
            add("--count", type=int, default=100_000, help="the rows of each set")
            add("--apart", action="store_true", help="join random rows, not consecutive ones")
        add("folder", type=Path, help="for the sets and Tonari's indexes")
        add("--keep-tonari", action="store_true", help="use the indexes that FOLDER already has")
        add("--peers", nargs="+", default=[], choices=["lorann", "scann"], help="to build too")
        add("--cache", type=Path, default=Path(".peers_cache"), help="that of benchmarks.peers")
        add("--workloads", nargs="+", choices=WORKLOADS, default=[*VECTOR_PAGES, *LONG_PAGES])
        add("--queries", type=int, default=300, help="queries a workload")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    compare(list(given.sources(given)), given)


if __name__ == "__main__":
    main()
