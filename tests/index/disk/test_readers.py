"""Whatever reads rows, attributes or users gives the source's own, with all of them on disk."""

import pickle
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tests.oracle import keys_of
from tests.samples import clustered, names
from tonari import DamagedIndexError, SettingsError
from tonari_builder import build, compact
from tonari_cli.main import app
from tonari_index import Index
from tonari_index.format import files, residency
from tonari_index.format.attributes import by_row
from tonari_index.format.directory import Directory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

KEYS, VECTORS, USERS = names(600), clustered(600, 24), clustered(90, 24, seed=1)
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
ITEMS = [
    {
        "name": None if row % 7 == 0 else f"品 {row} " * (row % 40 + 1) + ".",
        "kind": f"kind {row % 5}",
        "price": None if row % 11 == 0 else row / 4,
        "code": 2**60 + row if row % 2 else row,
        "tags": [f"t{it}" for it in range(row % 4)],
        "sale": row % 3 == 0,
    }
    for row in range(600)
]


@pytest.fixture(scope="module", autouse=True)
def small_files_too():
    with (
        mock.patch.object(residency, "MIN_ON_DISK", 1),
        mock.patch.object(by_row, "ROWS_PER_READ", 128),
    ):
        yield


def build_shop(path, **options):
    items = pa.Table.from_pylist([{"key": key} | it for key, it in zip(KEYS, ITEMS, strict=True)])
    users = {"users": USERS, "user_keys": [f"u{row}" for row in range(90)]}
    build(VECTORS, path, keys=KEYS, items=items, types={"code": "number"}, **users, **options)
    return path


def least(path):
    """Gives the bound that leaves room for nothing that may stay on disk."""
    own = Directory(path).with_current(Directory(path).manifest).files.items()
    return sum(it["size"] for name, it in own if not residency.may_stay_on_disk(name, it["size"]))


@pytest.fixture
def loaded(monkeypatch):
    """The names of the files that are read whole, though they were to stay on disk."""
    found, read_whole = set(), files.read_whole

    def noting(file):
        found.add(Path(f"/proc/self/fd/{int(file)}").readlink().name)
        return read_whole(file)

    monkeypatch.setattr(files, "read_whole", noting)
    return found


def best(scores, among=range(600), topn=10):
    return [KEYS[row] for row in sorted(among, key=lambda row: -scores[row])[:topn]]


@pytest.fixture(scope="module", params=[{"precompute": 16}, {"shards": 2}, {"live": True}], ids=str)
def shop(request, tmp_path_factory):
    return build_shop(tmp_path_factory.mktemp("disk") / "shop", **request.param)


@pytest.fixture
def index(shop):
    with Index.open(shop, memory=least(shop)) as index:
        yield index


def test_the_least_bound_is_the_one_that_the_refusal_names(shop):
    with pytest.raises(SettingsError, match="too little for 'shop'") as refusal:
        Index.open(shop, memory=least(shop) - 1)
    named = str(refusal.value).partition("and take ")[2].partition(". ")[0]
    with Index.open(shop, memory=named) as small, Index.open(shop, memory="1GB") as large:
        assert (small.info().on_disk, large.info().on_disk) == (True, False)


def test_showing_loads_nothing(loaded, index):
    page = index.most_similar("k3", with_attributes=True)
    assert keys_of(page) == best(UNIT @ UNIT[3], set(range(600)) - {3})
    assert page.attributes == [ITEMS[int(key[1:])] for key in keys_of(page)]
    assert index.get_attributes(KEYS[::-1]) == ITEMS[::-1]
    assert len(index.info().attributes) == 6
    assert index.count({"name": {"exists": False}}) == 86
    np.testing.assert_allclose(index.get_vectors(KEYS[::-3]), VECTORS[::-3], atol=1e-5)
    np.testing.assert_allclose(index.get_mean_vector(KEYS), UNIT.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(index.distances("k3"), 1 - UNIT @ UNIT[3], atol=1e-5)
    assert keys_of(index.most_similar(user="u89")) == best(UNIT @ USERS[89])
    page = index.most_similar(["k1", "k2"], explain=True, diversity=0.5)
    rows = [int(key[1:]) for key in keys_of(page)]
    assert page.because == [KEYS[1 + it] for it in (UNIT[rows] @ UNIT[1:3].T).argmax(axis=1)]
    assert not loaded


def test_a_filter_loads_only_its_own_attribute(loaded, index):
    page = index.most_similar([UNIT[0]], where={"kind": "kind 2"}, with_attributes=True)
    assert keys_of(page) == best(UNIT @ UNIT[0], range(2, 600, 5))
    assert {it.partition(".")[0] for it in loaded} == {"attribute-1"}


def test_filters_facets_groups_and_boosts(index):
    assert index.count({"price": {"lt": 10}, "tags": {"all": ["t0", "t2"]}}) == 9
    assert index.count({"code": 2**60 + 5}) == index.count({"name": ITEMS[8]["name"]}) == 1
    assert index.facets("tags") == Counter(tag for it in ITEMS for tag in it["tags"])
    scores = UNIT @ UNIT[0]
    firsts = {best(scores, range(kind, 600, 5), 1)[0] for kind in range(5)}
    assert set(keys_of(index.most_similar([UNIT[0]], group_by="kind"))) == firsts
    boosted = scores + [0.3 * it["sale"] for it in ITEMS]
    assert keys_of(index.most_similar([UNIT[0]], boost={"sale": 0.3})) == best(boosted)


def test_a_pickle_keeps_the_bound(index):
    with pickle.loads(pickle.dumps(index)) as other:
        assert other.info().on_disk


def test_the_commands_take_the_bound(shop, tmp_path):
    def run(*words, memory=None):
        return CliRunner().invoke(app, [*map(str, words), "--memory", str(memory or least(shop))])

    assert "on disk" in run("info", shop).stdout
    assert "on disk" not in run("info", shop, memory="1GB").stdout
    assert run("export", shop, tmp_path / "all.parquet").exit_code == 0
    exported = pq.read_table(tmp_path / "all.parquet", columns=list(ITEMS[0])).to_pylist()
    assert exported == [it | {"code": mock.ANY} for it in ITEMS]
    assert exported[1]["code"] == str(2**60 + 1)
    for command in (["bulk", shop, tmp_path / "pages.csv"], ["validate", shop], ["query", shop]):
        with mock.patch("signal.signal"):
            assert "too little" in str(run(*command, memory="1kB").exception)


def test_a_live_index_changes_and_compacts_on_disk(tmp_path):
    shop, new = build_shop(tmp_path / "shop", live=True), clustered(50, 24, seed=2)
    with Index.open(shop, memory=least(shop) + 100) as index:
        index.upsert([f"n{row}" for row in range(50)], new, [{"name": "new"}] * 50)
        index.update_attributes(["k1"], [{"price": 9.5}])
        index.delete(KEYS[300:])
        expected = [ITEMS[1] | {"price": 9.5}, ITEMS[2]]
        for _ in range(2):
            assert index.get_attributes(["k1", "k2"]) == expected
            assert index.count({"name": "new"}) == 50
            assert keys_of(index.most_similar([new[7]], topn=1)) == ["n7"]
            np.testing.assert_allclose(
                index.get_vectors(["n3", "k9"]), [new[3], VECTORS[9]], atol=1e-5
            )
            assert index.info().on_disk
            compact(shop)
        assert not index.info().changes


@pytest.mark.parametrize("name", ["attribute-0.labels.text.npy", "users.vectors.npy"])
def test_a_flipped_bit_in_what_is_shown_is_an_error(tmp_path, name):
    shop = build_shop(tmp_path / "shop")
    [file] = shop.rglob(name)
    with Index.open(shop, memory=least(shop)) as index:
        file.chmod(0o644)
        with file.open("r+b") as opened:
            opened.seek(-2, 2)
            flipped = bytes([opened.read(1)[0] ^ 1])
            opened.seek(-2, 2)
            opened.write(flipped)
        assert index.get_attributes(["k1"]) == [ITEMS[1]]
        with pytest.raises(DamagedIndexError, match=name):
            index.most_similar(user="u89") if "users" in name else index.get_attributes(KEYS)
        if "attribute" in name:
            with pytest.raises(DamagedIndexError, match=name):
                index.count({"name": "any"})


@pytest.mark.parametrize("harm", [lambda data: bytes(len(data)), lambda data: b""])
def test_an_attribute_that_was_loaded_outlasts_damage_to_its_files(tmp_path, harm):
    shop = build_shop(tmp_path / "shop")
    with Index.open(shop, memory=least(shop)) as index:
        assert index.count({"kind": "kind 1", "price": {"lt": 5}}) == 3
        for file in shop.rglob("attribute-[12].*npy"):
            file.write_bytes(harm(file.read_bytes()))
        assert index.count({"kind": "kind 2", "price": {"lt": 10}}) == 7
