"""An export, read back by a build, and the commands that work by filter."""

import json
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from harness.fleet import route, shard_servers
from harness.programs import Server, refusal, tonari, wait_for
from tests.samples import clustered, names
from tonari import Client, InvalidQueryError, TonariError, UnavailableError
from tonari._wire.rpcs.filters import LIST_ITEMS
from tonari_builder import build, compact
from tonari_cli.main import app
from tonari_index import Index
from tonari_jobs import export as exporting
from tonari_jobs.export import export

KEYS = ["007", " くまモン", "a\nb", "total", *names(36)]
VECTORS = clustered(40, 4) * np.arange(40)[:, None]
AWKWARD = {
    "key": "mine",
    "vector": ["x", "y"],
    "size1": 1.5,
    "size2": 2,
    "code": "007",
    "list": "['a']",
    "new": False,
    "added": "2026-01-31T09:30:00+09:00",
    "long": 2**60 + 1,
    "Unnamed: 0": 3,
}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(exporting, "MAX_PAGE", 7)


def shop(path, **options):
    columns = {"brand": ["a", "b", None, "a"] * 10, "stock": range(40), "owner": range(40)}
    table = pa.table({"key": KEYS, **columns})
    build(VECTORS, path, keys=KEYS, items=table, live=True, metric="dot", **options)
    index = Index.open(path)
    index.update_attributes(["k1"], [{"long": 0.5, "owner": -(10**25)}])
    index.upsert(["k2", "late"], np.eye(4)[:2] * 3, [AWKWARD] * 2, types={"added": "date"})
    index.delete(["k3"])
    return index


def contents(index, where=None):
    items, info = index.list_items(where), index.info()
    return repr(list(items.items())), info.attributes, info.declared_types, info.metric


@pytest.mark.parametrize("door", ["directory", "shards", "server", "router"])
def test_a_build_reads_an_export_back(tmp_path, door):
    index = shop(path := tmp_path / "shop", shards=2 if door in ("shards", "router") else 1)
    with ExitStack() as stack:
        target = index
        if door == "server":
            # It allows fewer items at a time than the export first asks for.
            target = Client(stack.enter_context(Server(path, "--max-keys", 5)).address)
        elif door == "router":
            shards = stack.enter_context(shard_servers(path, [0, 1]))
            target = Client(stack.enter_context(route(*shards)).address)
        for where in None, {"brand": {"not": "b"}}:
            count, notes = export(target, file := tmp_path / "all.parquet", where)
            assert (count, notes) == (index.count(where), [])
            notes = build(file, tmp_path / str(count), items=file, live=True).notes
            assert not [it for it in notes if "vector'" in it or "Did not read" in it]
            copy = Index.open(tmp_path / str(count))
            assert contents(copy) == contents(index, where)
            keys = copy.list_keys()
            np.testing.assert_allclose(copy.get_vectors(keys), index.get_vectors(keys), rtol=1e-6)


def between_pages(monkeypatch, backend, change):
    """Calls `change` before each page but the first."""
    answer = backend.answer

    def after_a_change(rpc, call):
        if rpc is LIST_ITEMS and call.cursor:
            change()
        return answer(rpc, call)

    monkeypatch.setattr(backend, "answer", after_a_change)


def test_a_directory_is_exported_as_of_one_moment(tmp_path, monkeypatch):
    index = shop(path := tmp_path / "shop")
    before = contents(index)

    def change(*_):
        index.delete(index.list_keys()[-3:])
        compact(path)

    monkeypatch.setattr(exporting, "BYTES_PER_GROUP", 1)
    export(index, file := tmp_path / "all.parquet", progress=change)
    build(file, tmp_path / "copy", items=file, live=True)
    assert contents(Index.open(tmp_path / "copy")) == before


def test_a_server_that_compacts_meanwhile_skips_and_repeats_nothing(tmp_path, monkeypatch):
    index, done = shop(path := tmp_path / "shop"), []

    def change():
        if not done:
            done.append(index.delete(KEYS[:2]))
            index.upsert(KEYS[:1], np.ones(4))
            compact(path)
            wait_for(lambda: not client.info().changes)

    keys = index.list_keys()
    with Server(path) as server, Client(server.address) as client:
        between_pages(monkeypatch, client._backend, change)
        _, [note] = export(client, file := tmp_path / "all.parquet")
        assert "compacted during the export" in note
        assert pq.read_table(file)["_key"].to_pylist() == keys

        def retype():
            if len(done) == 1:
                done.append(index.update_attributes(["k30"], [{"stock": 0.5, "later": "x"}]))
                compact(path)
                wait_for(lambda: not client.info().changes)

        between_pages(monkeypatch, client._backend, retype)
        export(client, file)
        build(file, tmp_path / "copy", items=file, live=True)
        assert contents(Index.open(tmp_path / "copy")) == contents(index)


def test_a_failure_leaves_the_earlier_file(tmp_path, monkeypatch):
    index = shop(tmp_path / "shop")
    (folder := tmp_path / "out").mkdir()
    (file := folder / "all.parquet").write_text("earlier")

    def fail(*_):
        raise UnavailableError("Gone.")

    with pytest.raises(UnavailableError):
        export(index, file, progress=fail)
    with pytest.raises(InvalidQueryError, match="no attribute 'colour'"):
        export(index, file, {"colour": "red"})
    for name, cause in ("a.csv", "end in .parquet"), ("no/a.parquet", "Cannot write"):
        with pytest.raises(TonariError, match=cause):
            export(index, folder / name)
    assert [it.read_text() for it in folder.iterdir()] == ["earlier"]
    assert export(index, file, {"brand": "none"})[0] == len(pq.read_table(file)) == 0


def test_the_commands(tmp_path):
    shop(path := tmp_path / "shop")

    def items(command, *arguments):
        done = CliRunner().invoke(app, ["items", command, str(path), *arguments])
        if done.exception:
            raise done.exception
        return done

    assert items("count").stdout == "40\n"
    assert items("count", "--where", "brand=b", "--where", '{"stock": {"lt": 9}}').stdout == "2\n"
    assert items("facets", "brand").stdout.split() == ["brand", "count", "a", "19", "b", "10"]
    found = json.loads(items("facets", "new", "--json").stdout)
    assert found == [{"value": False, "count": 2}]
    first = items("list", "--where", "brand=b", "--limit", "8")
    assert len(first.stdout.splitlines()) == 9
    rest = items("list", "--where", "brand=b", "--cursor", first.stderr.split()[-1], "--json")
    page = json.loads(rest.stdout)
    assert (list(page["items"]), page["cursor"]) == (["k29", "k33"], None)
    for given, cause in (["k1", "--where", "brand=a"], "not both"), (["--where", "{}"], "is empty"):
        with pytest.raises(InvalidQueryError, match=cause):
            items("delete", *given)
    assert items("delete", "--where", "brand=a").stdout == "Deleted 19 items.\n"
    done = tonari("export", path, file := tmp_path / "b.parquet", "--where", "brand=b")
    assert done.stdout == "Exported 10 items.\n"
    assert tonari("build", file, tmp_path / "copy", "--items", file).returncode == 0
    assert Index.open(tmp_path / "copy").facets("brand") == {"b": 10}
    assert "URL" in refusal("export", path, "hdfs://bucket/b.parquet")
