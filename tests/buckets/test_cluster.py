"""Builds and bulk jobs on Dask, where no two processes mean the same folder by the same path."""

import os
import signal
import tempfile

import pandas as pd
import pytest
from typer.testing import CliRunner

from harness.dask_cluster import Cluster
from tests.buckets.models import ROWS, build_model, fresh_page, strays, true_page, vectors
from tests.builder.sharding.sources import assert_same_index, untidy, write_parts
from tests.samples import clustered, names
from tonari_builder import BuildError, build
from tonari_cli.main import app
from tonari_index import Index

# Each process has a working folder of its own, and keeps all its files there.
HERE = "/proc/self/cwd"
pytestmark = pytest.mark.skipif(not os.path.isdir(HERE), reason="needs Linux's /proc")  # noqa: PTH112


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    return [tmp_path_factory.mktemp("machine") for _ in range(2)]


@pytest.fixture(scope="module")
def scheduler(s3, machines):
    own = [f"TMPDIR={HERE}", f"TONARI_CACHE={HERE}/own-cache"]
    with Cluster() as cluster:
        cluster.add_workers(*(["env", "-C", it, *own] for it in machines))
        yield cluster.address


@pytest.fixture(autouse=True)
def apart(scheduler, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TONARI_CACHE", f"{HERE}/cache")
    monkeypatch.setattr(tempfile, "tempdir", HERE)


def test_these_workers_cannot_see_an_index_on_disk(scheduler):
    with pytest.raises(BuildError, match=r"A worker cannot see .* unless the index is in a bucket"):
        build_model(f"{HERE}/shop", 1, shards=2, scheduler=scheduler)


def test_parts_in_a_bucket_build_the_index_that_one_machine_would(
    s3, bucket, scheduler, machines, tmp_path
):
    keys, rows = untidy(600, 8)
    parts = write_parts(tmp_path / "parts", keys, rows, 4)
    items = pd.DataFrame({"key": keys, "price": range(600)})
    options = {"drop_invalid": True, "items": items, "aliases": {"first": keys[0]}}
    build(parts, tmp_path / "plain", **options)
    source, shop = s3.upload(parts, f"{bucket}/parts"), f"{bucket}/shop"
    build(source, shop, shards=3, scheduler=scheduler, **options)
    sharded, plain = Index.open(shop, cache=tmp_path / "new"), Index.open(tmp_path / "plain")
    assert_same_index(sharded, plain)
    asked = ["first", *plain.list_keys()]
    assert sharded.get_attributes(asked) == plain.get_attributes(asked)
    assert strays(s3, shop) == []
    assert [it for machine in machines for it in machine.glob("tonari-*")] == []


def test_the_lists_that_workers_train_are_published(bucket, scheduler, tmp_path):
    rows, keys = clustered(13_000, 64), names(13_000)
    options = {"shards": 2, "scheduler": scheduler, "allow_low_recall": True}
    build(rows, bucket, keys=keys, recall=0.5, **options)
    index = Index.open(bucket, cache=tmp_path / "new")
    assert len(list(tmp_path.glob("new/*/versions/*/shard-*/lists.centroids.npy"))) == 2
    pages = [[dict(index.most_similar(it, exact=how)) for how in (False, True)] for it in keys[:50]]
    assert sum(len(found.keys() & true.keys()) for found, true in pages) >= 250


def test_a_changed_parcel_is_not_opened_and_what_is_left_goes_later(s3, bucket, scheduler):
    build_model(bucket, 1)

    def change(stage, done, total):
        if (stage, done) == ("Gathering", 0):
            for name in s3.objects(f"{bucket}/work"):
                s3.store(bucket).put(f"work/{name}", b"")

    with pytest.raises(BuildError, match="is not what a worker wrote"):
        build_model(bucket, 2, shards=2, scheduler=scheduler, progress=change)
    assert fresh_page(bucket) == true_page(1)
    # As a killed build leaves it, and as one that began later would have it.
    left = [f"work/{turn}/{'01' * 8}/{'ab' * 8}/0" for turn in (2, 3)]
    for name in left:
        s3.store(bucket).put(name, b"rows")
    build_model(bucket, 2)
    assert strays(s3, bucket) == left[1:]


def test_bulk_on_workers_that_each_fetch_the_index(
    s3, bucket, scheduler, machines, tmp_path, monkeypatch
):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    build(vectors(1), f"{bucket}/shop", keys=names(ROWS))
    command = f"bulk {bucket}/shop {bucket}/out/a.parquet --topn 5 --scheduler {scheduler}"
    CliRunner().invoke(app, command.split(), catch_exceptions=False)
    pages = pd.read_parquet(s3.download(f"{bucket}/out", tmp_path) / "a.parquet")
    assert len(pages) == 5 * ROWS
    assert list(zip(pages.key, pages.score, strict=True))[:5] == true_page(1)
    assert {it.name for machine in machines for it in machine.glob("*cache")} == {"own-cache"}
