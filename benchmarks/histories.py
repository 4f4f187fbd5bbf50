"""Time `recommend` beside the same query with its keys passed in, and count calls of `record`.

python -m benchmarks.histories INDEX_DIR [--sets redis://...]
"""

import argparse
import random
import tempfile
from functools import partial

from benchmarks.measuring import borrowed, in_turns, print_table, seconds_each
from harness.call_cost import on_separate_cores, random_keys
from harness.programs import TRANSPORTS, Server
from harness.replay import Callers, tonari_script
from tonari import Client
from tonari._core.boosts import boosts_as_mapping
from tonari.v1 import search_pb2 as pb
from tonari_index import Index
from tonari_index.search.users import listed_users

EVENTS, USERS, ROUNDS = 200, 100, 15
CALLERS, RECORDING_USERS, DISTINCT_CALLS, SECONDS = 64, 1_000, 5_000, 4


def users_to_ask(index: Index, keys: list[str]) -> dict[str, list[str]]:
    """Give users whose events were all recorded, and any who were built with about as many."""
    recorded = [f"benchmark-{it}" for it in range(USERS)]
    for user in recorded:
        index.record(user, random.sample(keys, EVENTS))
    built: list[str] = []
    for user in listed_users(index._backend, index.info()):
        if len(built) < USERS and 0.75 < len(index.get_history(user)) / EVENTS < 1.25:
            built.append(user)
    for user in (both := built[len(built) // 2 :]):
        index.record(user, random.sample(keys, 3))
    groups = {"Recorded": recorded, "Built": built[: len(built) // 2], "Built, and 3 more": both}
    return {name: it for name, it in groups.items() if it}


def plain_query(index: Index, user: str) -> dict:
    backend = index._backend.view()
    history, recipe = backend._users.history(user), backend.manifest.recipe
    weights = recipe.weights(len(history.keys), history.fresh)
    boost = boosts_as_mapping(recipe.boost(weights.sum())) or None
    return {"positive": list(zip(history.keys, weights.tolist(), strict=True)), "boost": boost}


def page_row(name: str, target: Index | Client, users: list[str], queries: list[dict]) -> list[str]:
    timers = {
        "plain": partial(seconds_each, target.most_similar, queries),
        "own": partial(seconds_each, target.recommend, [{"user": it} for it in users]),
    }
    plain, own = in_turns(timers, ROUNDS).values()
    return [name, f"{1e6 * plain:,.0f}", f"{1e6 * own:,.0f}", f"{own / plain:.2f}"]


def record_row(path: str, sets: str, transport: str, keys: list[str]) -> list[str]:
    users = (f"caller-{it % RECORDING_USERS}" for it in range(DISTINCT_CALLS))
    messages = [pb.RecordEventsRequest(user=it, keys=[random.choice(keys)]) for it in users]
    with Server(path, "--sets", sets, transport=transport) as server:
        script = tonari_script(server.address, "RecordEvents", messages)
        with Callers(script, CALLERS) as callers, on_separate_cores(server.process.pid):
            return [transport, f"{callers.closed_loop(SECONDS).per_second:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("index", metavar="INDEX_DIR")
    parser.add_argument("--sets", help="a store to use in place of a temporary file")
    given = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        path, sets = str(borrowed(given.index, folder)), given.sets or folder
        index, keys, rows = Index.open(path, sets=sets), sorted({*random_keys(path)}), []
        with Server(path, "--sets", sets, transport="http") as server:
            for name, users in users_to_ask(index, keys).items():
                queries = [plain_query(index, it) for it in users]
                rows.append(page_row(f"{name}, in process", index, users, queries))
                with Client(server.address) as client:
                    rows.append(page_row(f"{name}, over HTTP", client, users, queries))
        print_table(["History", "Keys passed in, us", "`recommend`, us", "Ratio"], rows)
        for user in range(RECORDING_USERS):
            index.record(f"caller-{user}", random.sample(keys, EVENTS))
        rates = (record_row(path, sets, it, keys) for it in TRANSPORTS)
        print_table(["Transport", "Calls of `record` a second"], rates)


if __name__ == "__main__":
    main()
