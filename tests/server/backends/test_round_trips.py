"""A query takes one round trip to search, and one before it if it has input keys."""

from contextlib import ExitStack

import numpy as np
import pytest

from harness.fleet import route, shard_servers
from tests.samples import clustered, names
from tests.server.backends.relay import Relay
from tonari import Client
from tonari_builder import build
from tonari_index import Index

KEYS = names(120)
# Each vector four times, so that every page has ties between shards.
VECTORS = np.tile(clustered(30, 8), (4, 1))
ALIASES = [f"also-{it}" for it in KEYS]
MANY = [f"none-{it}" for it in range(5_000)]


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trips")
    lines = (f"{alias},{key}\n" for alias, key in zip(ALIASES, KEYS, strict=True))
    (folder / "aliases.csv").write_text("alias,key\n" + "".join(lines))
    for name, options in {"plain": {}, "shop": {"shards": 2}}.items():
        build(VECTORS, folder / name, keys=KEYS, aliases=folder / "aliases.csv", **options)
    with ExitStack() as stack:
        shards = stack.enter_context(shard_servers(folder / "shop", [0, 1]))
        relays = [stack.enter_context(Relay(it.address)) for it in shards]
        client = stack.enter_context(Client(stack.enter_context(route(*relays)).address))

        def calls_of(*, key=None, **query):
            for relay in relays:
                relay.calls.clear()
            if key:
                client.get_vector(key)
                return sum(len(it.calls) for it in relays)
            found, true = (
                it.most_similar(**query) for it in (client, Index.open(folder / "plain"))
            )
            assert (found, found.unknown_filtered) == (true, true.unknown_filtered)
            return max(len(it.calls) for it in relays)

        yield calls_of


@pytest.mark.parametrize(
    ("query", "trips"),
    [
        ({"positive": VECTORS[0], "topn": 6}, 1),
        ({"positive": VECTORS[0], "exclude": [*ALIASES[:40], "k60", "k60", "no", "no"]}, 1),
        ({"positive": VECTORS[0], "allow": [*ALIASES[:70], "no"], "exclude": ["k30"]}, 1),
        ({"positive": VECTORS[0], "allow": []}, 1),
        ({"positive": "k1"}, 2),
        ({"positive": ALIASES[:8], "exclude": ALIASES[:40]}, 2),
        # A list too long to give to every shard is divided, and its aliases must first be found.
        ({"positive": "also-k1", "exclude": ALIASES[:40] + MANY}, 4),
    ],
    ids=range(7),
)
def test_ties_and_aliases_cost_no_trip(ask, query, trips):
    assert ask(**query) == trips


def test_looking_a_key_up_waits_for_its_owner_alone(ask):
    assert ask(key="k1") == 1
