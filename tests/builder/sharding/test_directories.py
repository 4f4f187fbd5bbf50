"""Sharded directories: what goes into them, and the commands that take them."""

import json
import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import probes
from harness.programs import Server, refusal, tonari
from tests.builder.sharding.sources import assert_same_index, untidy, write_parts
from tests.samples import clustered, names
from tonari import Client
from tonari_builder import BuildError, build
from tonari_index import Index
from tonari_index.format.directory import Directory


def both(source, folder, shards=3, **options):
    build(source, folder / "plain", **options)
    build(source, folder / "sharded", shards=shards, **options)
    sharded, plain = Index.open(folder / "sharded"), Index.open(folder / "plain")
    assert_same_index(sharded, plain)
    return sharded, plain


def stored(kind, folder, keys, vectors):
    """A source, and the options that it needs."""
    if kind == "parts":
        return write_parts(folder / "parts", keys, vectors, 12), {}
    np.save(folder / "vectors.npy", vectors)
    (folder / "keys.json").write_text(json.dumps(keys))
    return folder / "vectors.npy", {"keys": folder / "keys.json"}


@pytest.mark.parametrize("limit", [None, 333])
@pytest.mark.parametrize("kind", ["npy", "parts"])
def test_untidy_rows_give_the_unsharded_answers(tmp_path, kind, limit):
    source, options = stored(kind, tmp_path, *untidy(600, 8))
    sharded, _ = both(source, tmp_path, drop_invalid=True, limit=limit, **options)
    assert len(sharded) < (limit or 600) * 0.95
    assert (f"Stopped at --limit {limit}." in sharded.info().notes) == bool(limit)


def test_parts_may_be_empty_or_order_their_columns_differently(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    table = pa.table({"key": names(90), **dict(zip("xyz", clustered(90, 3).T, strict=True))})
    pq.write_table(table[:0], parts / "0.parquet")
    pq.write_table(table[:40], parts / "1.parquet")
    both(parts, tmp_path)
    pq.write_table(table[40:].select(["key", "z", "x", "y"]), parts / "2.parquet")
    both(parts, tmp_path)


def test_a_shard_without_entities_still_has_their_attribute(tmp_path):
    keys = [*names(29), "ENTITY/Tokyo_Tower"]
    rows = zip(keys, clustered(30, 4), strict=True)
    lines = (" ".join([key, *map(str, row)]) for key, row in rows)
    (tmp_path / "vectors.txt").write_text("\n".join(["30 4", *lines]))
    sharded, plain = both(tmp_path / "vectors.txt", tmp_path)
    for query in ({"positive": "k1", "where": {"kind": it}} for it in ("word", "entity")):
        assert sharded.most_similar(**query) == plain.most_similar(**query)
    assert sharded.resolve(["ENTITY/Tokyo Tower"]) == ["ENTITY/Tokyo_Tower"]


@pytest.mark.parametrize("fault", ["NaN", "longer than"])
@pytest.mark.parametrize(
    ("kind", "place"), [("npy", "vectors.npy, row 78"), ("parts", "part-7.parquet, row 8")]
)
def test_a_bad_row_is_named_as_the_source_numbers_it(tmp_path, kind, place, fault):
    keys, vectors = names(120), clustered(120, 8)
    if fault == "NaN":
        vectors[77, 2] = np.nan
    else:
        keys[77] *= 2_000
    source, options = stored(kind, tmp_path, keys, vectors)
    with pytest.raises(BuildError, match=f"^{place}: .*{fault}"):
        build(source, tmp_path / "index", shards=3, **options)
    assert not (tmp_path / "index").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 0}, "--shards must be from 1"),
        ({"shards": 30}, "too few rows.*Use fewer --shards"),
        ({"shards": 2, "precompute": 5}, "--precompute needs a plain index"),
        ({"scheduler": "tcp://127.0.0.1:0"}, "Pass --shards too"),
    ],
)
def test_impossible_builds_are_refused(tmp_path, options, message):
    with pytest.raises(BuildError, match=message):
        build(clustered(10, 4), tmp_path / "index", keys=names(10), **options)


def test_the_commands_take_a_sharded_directory(tmp_path):
    def run(*arguments, **options):
        done = tonari(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    path = tmp_path / "sharded"
    _, plain = both(clustered(200, 8), tmp_path, shards=2, keys=names(200))
    first = json.loads(run("info", path, "--json"))
    assert (first["count"], first["shards"]) == (200, 2)
    assert json.loads(run("validate", path, "--queries", 5, "--json"))["passed"]
    with Server(path, *probes.METRICS) as server, Client(server.address) as client:
        assert_same_index(client, plain)
    second = build(clustered(200, 8, seed=1), path, keys=names(200), shards=3).version
    damaged = Directory(path).folder(second) / "shard-2" / "vectors.npy"
    damaged.write_bytes(damaged.read_bytes()[:-4] + b"oops")
    assert f"{damaged} is damaged" in refusal("verify", path)
    assert first["version"] in run("rollback", path)
    assert_same_index(Index.open(path), plain)
    assert "has the shards 0 to 1" in refusal(
        "serve", path, "--shard", 2, "--listen", "127.0.0.1:0"
    )


@pytest.mark.parametrize("command", ["verify", "rollback"])
def test_checking_a_version_does_not_hold_every_shard_open(tmp_path, command):
    for _ in range(2):
        build(clustered(300, 4), tmp_path / "index", keys=names(300), shards=12)
    done = tonari(
        command,
        tmp_path / "index",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50)),
    )
    assert done.returncode == 0, done.stderr
