"""Compactions with the rows on disk: what they write, and the damage they meet."""

import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from harness.programs import refusal, tonari
from tests.samples import build_uncalibrated, clustered, names, short_of_memory
from tonari import DamagedIndexError
from tonari_builder import build, compact
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.changes import compactor
from tonari_index.index import verify

ROWS = 9_000
VECTORS, KEYS = clustered(ROWS, 16), names(ROWS)


@pytest.fixture(autouse=True)
def _on_disk_with_no_compactor():
    with short_of_memory(), mock.patch.object(compactor.Compactor, "poll"):
        yield


@pytest.fixture
def shop(tmp_path):
    items = pd.DataFrame({"key": KEYS, "price": range(ROWS), "name": [f"a {it}" for it in KEYS]})
    users = {"users": VECTORS[:2_000], "user_keys": KEYS[:2_000]}
    build(VECTORS, tmp_path, keys=KEYS, items=items, recall=1, live=True, **users)
    return tmp_path


def current(path):
    return path / "versions" / (path / "CURRENT").read_text().split()[0]


def flip_a_bit(path):
    with path.open("r+b") as file:
        file.seek(middle := path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(middle)
        file.write(bytes([byte ^ 1]))


def inodes(folder):
    return {it.stat().st_ino: it.stat().st_size for it in folder.rglob("*") if it.is_file()}


@pytest.mark.parametrize("name", ["vectors", "attribute-0", "attribute-1.labels.text"])
def test_damage_is_not_copied_under_a_fresh_checksum(shop, name):
    Index.open(shop).delete("k0")
    flip_a_bit(current(shop) / f"{name}.npy")
    with pytest.raises(DamagedIndexError, match=rf"{name}\.npy is damaged"):
        compact(shop)
    with pytest.raises(DamagedIndexError, match=rf"{name}\.npy is damaged"):
        verify(shop)


def test_damage_that_comes_after_a_mapped_file_was_checked_is_not_copied(shop):
    def progress(stage, *_):
        if stage == "Writing":
            flip_a_bit(current(shop) / "norms.npy")

    Index.open(shop).delete("k0")
    with pytest.raises(DamagedIndexError, match=r"norms\.npy is damaged"):
        compact(shop, progress=progress)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_merge_of_rows_on_disk_keeps_every_item(tmp_path, shards):
    items = pd.DataFrame({"key": KEYS, "name": [f"the item {it}" for it in KEYS]})
    build(VECTORS, tmp_path, keys=KEYS, items=items, recall=1, live=True, shards=shards)
    with Index.open(tmp_path) as index:
        index.upsert(
            ["k5", "new"], VECTORS[:2], [{"name": "the item k5"}, {"name": "the item new"}]
        )
        index.delete("k0")
    compact(tmp_path)
    verify(tmp_path)
    index, keys = Index.open(tmp_path), [*KEYS[1:], "new"]
    assert (index.info().on_disk, index.list_keys()) == (True, keys)
    rows = [1, 2, 3, 4, 0, *range(6, ROWS), 1]
    np.testing.assert_allclose(index.get_vectors(keys), VECTORS[rows], rtol=1e-5)
    assert index.get_attributes(keys) == [{"name": f"the item {it}"} for it in keys]


@pytest.mark.parametrize("name", ["vectors.npy", "users.vectors.npy"])
def test_a_linked_file_keeps_its_sums_and_so_its_damage_still_shows(shop, name):
    with Index.open(shop) as index:
        index.update_attributes("k0", {"price": 7}) if name == "vectors.npy" else index.delete("k0")
    sums = (current(shop) / f"{name}.sums").stat().st_ino
    flip_a_bit(current(shop) / name)
    compact(shop)
    assert not list(current(shop).glob("segment-*"))
    assert (current(shop) / f"{name}.sums").stat().st_ino == sums
    with pytest.raises(DamagedIndexError, match=f"/{name} is damaged"):
        verify(shop)


def test_a_rollback_reads_the_rows_that_it_leaves_on_disk(shop):
    damaged = current(shop)
    build(VECTORS, shop, keys=KEYS, recall=1, force=True)
    flip_a_bit(damaged / "users.vectors.npy")
    with pytest.raises(DamagedIndexError, match="Cannot roll back"):
        rollback(shop)


@pytest.mark.parametrize("shards", [1, 2])
def test_what_is_due_after_a_hundredth_has_changed_is_little_to_write(tmp_path, shards):
    build_uncalibrated(VECTORS, tmp_path, keys=KEYS, live=True, shards=shards)
    with Index.open(tmp_path) as index:
        index.upsert([*KEYS[:45], *(f"new {it}" for it in range(45))], VECTORS[-90:] + 0.1)
        index.delete(KEYS[100:110])
    before = inodes(current(tmp_path))
    info = compact(tmp_path, full=False)
    written = sum(size for it, size in inodes(current(tmp_path)).items() if it not in before)
    assert 0 < written < 0.05 * sum(before.values())
    assert (info.count, Index.open(tmp_path).info().changes) == (ROWS + 35, 0)


def test_the_command_merges_only_what_is_due_if_asked(shop):
    Index.open(shop).upsert("new", np.ones(16))
    assert "9,001" in tonari("compact", shop, "--no-full", "--memory", "1GB", check=True).stdout
    assert len(list(current(shop).glob("segment-*"))) == 1


def test_a_bound_that_is_too_small_is_refused_and_the_one_that_it_names_is_taken(shop):
    Index.open(shop).delete("k0")
    before, message = current(shop), refusal("compact", shop, "--memory", "1MB")
    needed = re.search(r"1MB of memory is too little.* 9,000 rows .* need (\d+MB)", message)[1]
    assert current(shop) == before
    assert compact(shop, memory=needed).count == ROWS - 1
