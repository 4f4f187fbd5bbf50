"""Time Tonari beside its peers, at equal recall, from string keys to string keys."""

import argparse
import json
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

from benchmarks import shop
from benchmarks.peers import processes, tables
from benchmarks.peers.corpus import Corpus, Extras, Users
from benchmarks.peers.run import Plan, run
from benchmarks.peers.system import Given, Shape
from benchmarks.peers.systems import BY_COSINE, BY_DOT, SYSTEMS
from benchmarks.peers.workloads import WORKLOADS

INSTALL = "Run: pip install -r benchmarks/peers/requirements.txt"
EXTRAS = ("vector_queries", "items", "where", "boost", "shop")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add("vectors", type=Path, help="a .npy matrix")
    add("keys", type=Path, help="a .json list of keys, or a file with one key a line")
    add(
        "--users",
        nargs=2,
        type=Path,
        metavar=("USERS.npy", "SEEN.npz"),
        help="rank by inner product, and ask for these users, less what each has seen",
    )
    add("--vector-queries", type=Path, metavar="FILE.npy", help="vectors to ask with")
    add("--items", type=Path, metavar="FILE.jsonl", help="a record for each key")
    add("--where", nargs="+", default=[], metavar="NAME", help="its text or tags to filter by")
    add("--boost", metavar="NAME", help="its count to boost by")
    add("--shop", action="store_true", help="add the shop's page, on the attributes of --items")
    add("--cache", type=Path, default=Path(".peers_cache"), help="for indexes and recalls")
    add("--out", type=Path, help="for the tables, JSON and chart (default: CACHE/results)")
    add("--only", nargs="+", choices=SYSTEMS, help="the systems to run (default: all)")
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--index", type=Path, metavar="INDEX_DIR", help="Tonari's index, in place of a new build")
    add(
        "--lorann",
        nargs="+",
        type=Shape.parse,
        default=[],
        metavar="LISTSxDIMENSIONS[xRANK]",
        help="LoRANN's indexes to sweep, such as 2048x192 (default: four, by the size of the set)",
    )
    add("--queries", type=int, default=500, help="queries a workload")
    add("--turn", type=float, default=0.3, help="the most seconds a peer is timed in a round")
    add("--chart", action="store_true", help="time more settings, and draw recall against time")
    add("--threads", type=int, default=len(processes.CORES), help="threads to build a peer with")
    add("--keep-tonari", action="store_true", help="keep Tonari's indexes though its code changed")
    add("--prepare", action="store_true", help="build and sweep only: needs no quiet machine")
    return parser


def read_extras(
    users: list[Path] | None,
    queries: Path | None,
    items: Path | None,
    where: list[str],
    boost: str | None,
    for_shop: bool,
    keys: list[str],
) -> Extras:
    lines = items.read_text(encoding="utf-8").splitlines() if items else []
    records = {str(it["key"]): it for it in map(json.loads, lines)}
    return Extras(
        Users(np.load(users[0]), scipy.sparse.load_npz(users[1])) if users else None,
        np.load(queries) if queries else None,
        {name: [records[key][name] for key in keys] for name in where},
        [records[key][boost] for key in keys] if boost else None,
        {name: [records[key][name] for key in keys] for name in shop.ATTRIBUTES if for_shop},
    )


def main() -> None:
    options = vars(parser().parse_args())
    vectors, keys, users = map(options.pop, ("vectors", "keys", "users"))
    if options["shop"] and (users or not options["items"]):
        sys.exit("--shop needs --items, and ranks by cosine, so it takes no --users.")
    options["given"] = Given(options.pop("index"), options["boost"], options.pop("lorann"))
    extras = partial(read_extras, users, *map(options.pop, EXTRAS))
    able = BY_DOT if users else BY_COSINE
    options["only"] = options["only"] or able
    if set(options["only"]) - set(able):
        sys.exit(f"With{'' if users else 'out'} --users, the systems are {', '.join(able)}.")
    options["cache"] = options["cache"].resolve()
    out = options.pop("out") or options["cache"] / "results"
    plan = Plan(**options)
    if plan.queries < 10 or plan.turn <= 0 or plan.threads < 1:
        sys.exit("--queries must be at least 10, and --turn and --threads above zero.")
    if plan.given.index and not (plan.given.index / "CURRENT").is_file():
        sys.exit(f"{plan.given.index} holds no index. Name one that tonari build made.")
    try:
        corpus = Corpus.load(vectors, keys, extras, plan.cache)
    except KeyError as error:
        sys.exit(f"--items lacks {error}.")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the vectors and keys: {error}")

    # Unwind on SIGTERM, so that the servers are stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        results = run(corpus, plan)
    except ModuleNotFoundError as error:
        sys.exit(f"{error.name} is not installed. {INSTALL}")
    if plan.prepare:
        return

    out.mkdir(parents=True, exist_ok=True)
    report = tables.report(results)
    (out / f"{corpus.name}.json").write_text(results.to_json())
    (out / f"{corpus.name}.md").write_text(report, encoding="utf-8")
    print(report, end="")
    if plan.chart:
        from benchmarks.peers import charts

        charts.draw(results, out / f"{corpus.name}.png")


if __name__ == "__main__":
    main()
