"""This checkout beside real installs of each release. `make releases` makes them, and runs this."""

import functools
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from harness.fleet import route
from harness.programs import Server, tonari, wait_for
from tests.index.search import shop
from tests.oracle import assert_same_page
from tests.redis_server import RedisServer
from tests.releases.tour import QUERIES
from tests.samples import build_approximate, clustered, names
from tonari import Client, InvalidQueryError, Query, UnknownIndexError
from tonari._wire import fields
from tonari_index import Index

HERE = Path(__file__).parent
RELEASES = (HERE / "commits.txt").read_text().split()
THIS = {}

# Large enough for the builder to choose lists. The first rows are the shop's, with attributes.
KEYS = shop.KEYS + names(40_000)[shop.ROWS :]
VECTORS = np.vstack([shop.VECTORS, clustered(len(KEYS) - shop.ROWS, shop.DIMENSIONS, seed=1)])

BUILD = """
import json, sys
from tonari_builder import build
source, folder = sys.argv[1:]
options = json.load(open(f"{source}/options.json"))
build(f"{source}/vectors.npy", f"{folder}/plain", **options)
build(f"{source}/vectors.npy", f"{folder}/sharded", shards=2, recall=1, **options)
"""
WRITE_SETS = f"""
import sys
from tonari_index import Index
index = Index.open(sys.argv[1], sets=sys.argv[2] or None)
for name, keys in {shop.SETS}.items():
    index.replace_set(name, keys)
"""


def installed(commit):
    """The variables with which Python runs that release."""
    folder = HERE.parents[1] / ".releases" / commit
    if not folder.is_dir():
        pytest.skip("needs the installs that `make releases` makes")
    return {"PYTHONPATH": str(folder)}


def python(release, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | release)


def tour(release, *arguments):
    said = json.loads(python(release, HERE / "tour.py", *arguments))
    assert (".releases" in said["by"]) == (release is not THIS)
    return said["answers"]


@pytest.fixture(scope="module", params=RELEASES)
def released(request):
    return installed(request.param)


@pytest.fixture(scope="module")
def built_by(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    np.save(source / "vectors.npy", VECTORS)
    options = shop.build_options(source) | {"keys": KEYS}
    (source / "options.json").write_text(json.dumps(options, default=str))

    @functools.cache
    def built(*variables):
        folder = tmp_path_factory.mktemp("built")
        python(dict(variables), "-c", BUILD, source, folder)
        for name in ("plain", "sharded"):
            python(dict(variables), "-c", WRITE_SETS, folder / name, "")
        return folder

    return lambda release: built(*release.items())


@pytest.mark.parametrize("layout", ["plain", "sharded"])
@pytest.mark.parametrize("writer", ["released", "this"])
def test_each_opens_the_others_index_and_sets_whole(released, built_by, writer, layout):
    path = built_by(released if writer == "released" else THIS) / layout
    answers = tour(THIS, path)
    assert answers == tour(released, path)
    assert answers["keys"] == KEYS
    assert ("ivf" in answers["info"]) == (layout == "plain")
    np.testing.assert_allclose(Index.open(path).get_vectors(KEYS), VECTORS, atol=1e-5)
    assert answers["sets"] == {name: len(keys) for name, keys in shop.SETS.items()}
    query = Query(["k8"], exclude_sets=["sold_out"], allow_sets=["eu"], exact=True)
    assert_same_page(Index.open(path).most_similar(**vars(query)), shop.ORACLE.page(query))


def test_each_reads_the_sets_that_the_other_wrote_to_redis(released, built_by):
    path = built_by(released) / "plain"
    for writer, reader in ((released, THIS), (THIS, released)):
        with RedisServer() as redis:
            python(writer, "-c", WRITE_SETS, path, redis.url)
            assert tour(reader, path, redis.url) == tour(writer, path)


def test_each_client_works_with_the_others_server(released, built_by):
    path = built_by(released) / "plain"
    expected = tour(released, path)
    assert expected["batch"][len(QUERIES) - 3] == "UnknownKeyError"
    for client, server in ((released, THIS), (THIS, released)):
        with Server(path, env=server) as running:
            assert tour(client, running.address) == expected
            done = tonari("query", running.address, "k1", "--json", env=client, check=True)
            assert expected["single"][0][0][0][0] in done.stdout


def test_a_half_upgraded_fleet_answers_as_one(released, built_by):
    path = built_by(released) / "sharded"
    expected = tour(released, path)
    with Server(path, "--shard", 0, env=released) as old, Server(path, "--shard", 1) as new:
        for client, router in ((released, THIS), (THIS, released)):
            with route(old, new, env=router) as running:
                assert tour(client, running.address) == expected


class TestTheFirstRelease:
    """It ignores the fields that it does not know. Old ones stand in, as they are easy to see."""

    NEWER = (("Query", 3), ("UpdateSetRequest", 2))

    @pytest.fixture
    def first(self):
        return installed(RELEASES[0])

    def test_its_fields_are_recorded_rightly(self, first):
        code = (
            "from tonari.v1.search_pb2 import DESCRIPTOR as file; import json; print(json.dumps("
            "{it.name: list(it.fields_by_number) for it in file.message_types_by_name.values()}))"
        )
        numbers = json.loads(python(first, "-c", code))
        assert {it for it in numbers if it.endswith("Request")} <= set(fields.FIRST_RELEASE)
        for message, last in fields.FIRST_RELEASE.items():
            assert sorted(numbers[message]) == list(range(1, last + 1))

    def test_a_client_trusts_it_with_no_newer_field(self, first, built_by, monkeypatch):
        path = built_by(first) / "plain"
        monkeypatch.setattr(fields, "FIRST_RELEASE", dict(self.NEWER))
        with Server(path, env=first) as old, Server(path) as new:
            with Client(old.address) as client:
                nearest, *rest = client.most_similar("k1", topn=4)
                with pytest.raises(InvalidQueryError, match="older release, which ignores exclude"):
                    client.most_similar("k1", exclude=nearest[0])
                with pytest.raises(InvalidQueryError, match="ignores exclude"):
                    client.most_similar_batch([Query("k2"), Query("k1", exclude=nearest[0])])
                with pytest.raises(InvalidQueryError, match="ignores action"):
                    client.update_set("never", add="k1")
                assert "never" not in client.list_sets()
            with Client([old.address, new.address]) as client:
                for _ in range(8):
                    assert client.most_similar("k1", topn=3, exclude=nearest[0]) == rest

    def test_nor_where_one_name_has_old_and_new(self, first, built_by, tmp_path, monkeypatch):
        path = built_by(first) / "plain"
        monkeypatch.setattr(fields, "FIRST_RELEASE", dict(self.NEWER))
        with ExitStack() as stack:
            old = stack.enter_context(Server(path, "--sets", tmp_path / "old", env=first))
            new = stack.enter_context(Server(path, "--sets", tmp_path / "new"))
            client = stack.enter_context(Client(f"ipv4:{old.address},{new.address}"))
            # Until gRPC takes the two in turn.
            Index.open(path, sets=tmp_path / "new").replace_set("only-new", [])
            wait_for(lambda: client.list_sets() != client.list_sets())
            for turn in range(6):
                assert client.update_set("seen", add=f"k{turn}") == turn + 1
                assert len(client.most_similar("k1", exclude="k2")) == 10
            with (
                Client(new.address, "misspelt") as lost,
                pytest.raises(UnknownIndexError) as caught,
            ):
                lost.update_set("seen", add="k1")
        assert "no index 'misspelt'" in str(caught.value)
        assert Index.open(path, sets=tmp_path / "old").list_sets() == {}

    def test_a_router_has_its_shards_scan_for_an_offset(self, first, tmp_path):
        build_approximate(VECTORS[:8_000], tmp_path / "index", keys=KEYS[:8_000], shards=2)
        with ExitStack() as stack:
            old = stack.enter_context(Server(tmp_path / "index", "--shard", 0, env=first))
            new = stack.enter_context(Server(tmp_path / "index", "--shard", 1))
            client = stack.enter_context(Client(stack.enter_context(route(old, new)).address))
            assert not client.most_similar("k1").exact
            page = client.most_similar("k1", offset=10)
            assert page.exact
            assert page == client.most_similar("k1", topn=20, exact=True)[10:]

    def test_it_is_asked_for_no_metric_or_boost(self, first, built_by):
        with Server(built_by(first) / "plain", env=first) as old, Client(old.address) as client:
            for name, value in {"metric": "dot", "boost": {"price": 1}, "user": "u1"}.items():
                with pytest.raises(InvalidQueryError, match=f"ignores {name}"):
                    client.most_similar("k1", **{name: value})
            with pytest.raises(InvalidQueryError, match="ignores distinct"):
                client.most_similar_batch([Query("k1")] * 2, distinct=True)
            done = tonari("validate", old.address, "--queries", 5)
        assert "Boosts were not measured" in done.stderr
        assert "near-100" in done.stdout

    @pytest.mark.parametrize("feature", ["rotation", "dot", "live"])
    def test_it_refuses_an_index_that_it_would_misread(self, first, feature):
        done = tonari("query", HERE.parent / "stored" / feature / "plain", "k1", env=first)
        assert done.returncode == 1
        assert "Upgrade Tonari" in done.stderr

    def test_nor_does_a_router(self, first, built_by, tmp_path):
        path = built_by(first) / "sharded"
        patch = f"from tonari._wire import fields; fields.FIRST_RELEASE = dict({self.NEWER})"
        (tmp_path / "sitecustomize.py").write_text(patch)
        with ExitStack() as stack:
            old = stack.enter_context(Server(path, "--shard", 0, env=first))
            new = stack.enter_context(Server(path, "--shard", 1))
            router = stack.enter_context(route(old, new, env={"PYTHONPATH": str(tmp_path)}))
            client = stack.enter_context(Client(router.address))
            for partial in (False, True):
                with pytest.raises(InvalidQueryError, match=f"{old.address} is an older release"):
                    client.most_similar("k1", exclude="k2", allow_partial=partial)
            with pytest.raises(InvalidQueryError, match="ignores action"):
                client.update_set("never", add="k1")
            assert "never" not in client.list_sets()
