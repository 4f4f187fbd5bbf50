"""Compare NDCG at 10, with Tonari trained by its defaults and asked through a server."""

import sys
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse

from benchmarks.measuring import print_table
from benchmarks.recommending import peers
from benchmarks.recommending.tasks import TOPN, Ask, keys_by, ndcg, shop_tasks
from examples.retail.sales import SPLIT, read_sales, split
from harness.programs import Server, tonari
from tonari import Client

TUNING_SPLIT = datetime(2011, 8, 1)
HELD_OUT, MIN_ITEMS, JUDGED = 0.2, 10, 1_000
# Factors, penalty and alpha. The first made the `als` vectors of the other benchmarks.
ALS_GRID = ((64, 1, 20), (128, 1, 20), (128, 100, 100))
ALS_ITERATIONS = 8


def retail(folder: Path, data: Path) -> None:
    sales = read_sales(data).rename(columns={"customer": "user"}).dropna(subset="user")
    earlier, later = split(sales, SPLIT)
    tasks, tuning = shop_tasks(earlier, later), split(earlier, TUNING_SPLIT)
    found = {}
    for name, peer in peers.PEERS.items():
        choices = peers.tune(peer, peers.Sales(tuning[0]), shop_tasks(*tuning))
        print(name, *choices.values(), sep="\n  ", file=sys.stderr)
        known = peers.Sales(earlier)
        found[name] = {it: peers.measure(peer, choices[it], known, tasks[it]) for it in tasks}
    found["Tonari"] = served(folder, earlier[["user", "key", "time"]], tasks)
    report(found)


def long_tail(folder: Path, path: Path) -> None:
    """Hold out some items of two samples of users: one to tune ALS on, and one to judge by."""
    random, cells = np.random.default_rng(0), sparse.load_npz(path).tocoo()
    events = pd.DataFrame({"user": cells.row, "key": cells.col}).sample(frac=1, random_state=0)
    events = events.sort_values("user", kind="stable")
    users = np.flatnonzero(np.bincount(cells.row) >= MIN_ITEMS)
    users = random.permutation(users)[: min(2 * JUDGED, len(users) // 2)]
    is_held = events["user"].isin(users) & (random.random(len(events)) < HELD_OUT)
    earlier, later = events[~is_held].astype(str), events[is_held].astype(str)
    histories = keys_by(earlier[earlier["user"].isin(later["user"])], "user")
    asks = [Ask(it, histories[it], [], set(keys)) for it, keys in keys_by(later, "user").items()]
    tuning, task = asks[::2], {"A known user": asks[1::2]}

    sales, rows = peers.Sales(earlier), pd.Index(earlier["user"].unique())
    tried = []
    for settings in ALS_GRID:
        model = AlternatingLeastSquares(*settings, iterations=ALS_ITERATIONS, random_state=0)
        model.fit(sales.matrix, show_progress=False)
        tuned, judged = (_by_als(model, sales, rows, it) for it in (tuning, *task.values()))
        print(f"ALS {settings}: {tuned.mean():.4f}", file=sys.stderr)
        tried.append((tuned.mean(), dict.fromkeys(task, judged)))
    found = {"ALS, as in `als`": tried[0][1], "ALS, tuned": max(tried, key=lambda it: it[0])[1]}
    report(found | {"Tonari": served(folder, earlier, task)})


def _by_als(
    model: AlternatingLeastSquares, sales: peers.Sales, rows: pd.Index, asks: Sequence[Ask]
) -> np.ndarray:
    users = rows.get_indexer([it.user for it in asks])
    pages = model.recommend(users, sales.matrix[users], TOPN)[0]
    return ndcg(sales.keys.to_numpy()[pages].tolist(), asks)


def served(
    folder: Path, events: pd.DataFrame, tasks: Mapping[str, Sequence[Ask]]
) -> dict[str, np.ndarray]:
    """Recorded events stay, so a task that records must follow the others of its users."""
    events.to_csv(folder / "events.csv", index=False)
    start = time.perf_counter()
    done = tonari("train", folder / "events.csv", folder / "index")
    if done.returncode:
        sys.exit(done.stderr)
    print(done.stdout, file=sys.stderr)
    print(f"`tonari train` took {time.perf_counter() - start:.1f} s for {len(events):,} events.\n")
    with Server(folder / "index", transport="http") as server, Client(server.address) as client:
        return {
            name: ndcg([_page(client, it) for it in asks], asks) for name, asks in tasks.items()
        }


def _page(client: Client, ask: Ask) -> list[str]:
    if ask.user and ask.fresh:
        client.record(ask.user, ask.fresh)
    page = client.recommend(ask.user, TOPN, recent=None if ask.user else ask.fresh)
    return [key for key, _ in page]


def report(found: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """Print each mean with its standard error."""

    def cell(values: np.ndarray) -> str:
        return f"{values.mean():.4f} ± {values.std() / np.sqrt(len(values)):.4f}"

    print_table(
        ["NDCG at 10", "Pages", *found],
        (
            [task, f"{len(values):,}", *(cell(it[task]) for it in found.values())]
            for task, values in found["Tonari"].items()
        ),
    )
