"""Indexes written in each released format still open, whole, and give their pinned answers.

Never rebuild these. A new format version adds a folder of its own.
"""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.oracle import assert_same_page
from tests.samples import lists_at_no_cost, open_by
from tonari import DamagedIndexError
from tonari_builder import compact
from tonari_builder.live.compaction import seal
from tonari_builder.training import tuning
from tonari_index import Index
from tonari_index.format.manifest import FORMAT_VERSION
from tonari_index.index import verify

STORED = Path(__file__).parents[1] / "stored"

pytestmark = pytest.mark.usefixtures("on_disk")


@pytest.fixture(params=["kernel", "faiss"])
def engine(request):
    return request.param


@pytest.mark.parametrize("layout", ["plain", "sharded"])
@pytest.mark.parametrize("format_version", range(1, FORMAT_VERSION + 1))
def test_a_stored_index_gives_its_pinned_answers(format_version, layout, engine, on_disk):
    folder = STORED / f"format-{format_version}"
    pinned = json.loads((folder / "answers.json").read_text(encoding="utf-8"))
    verify(folder / layout)
    index, plans = open_by(folder / layout, engine), set()
    assert (index.list_keys(), index.info().on_disk) == (pinned["keys"], on_disk)
    assert index.resolve(list(pinned["aliases"])) == list(pinned["aliases"].values())
    assert index.get_vector("k1").tolist() == pytest.approx(pinned["vector of k1"])
    for case in pinned["cases"]:
        for exact in (True, False):
            result = index.most_similar(**case["query"], exact=exact, with_attributes=True)
            assert_same_page(result, case["page"])
            assert result.attributes == case["attributes"]
            plans.add(result.plan)
    assert plans == set(pinned["plans"][layout])


def test_stored_rotated_lists_give_their_pinned_answers(engine):
    index = open_by(STORED / "rotation" / "plain", engine)
    for key, page in json.loads((STORED / "rotation" / "answers.json").read_text()).items():
        assert_same_page(result := index.most_similar(key, topn=3), page)
        assert result.plan == "overfetch"


@pytest.mark.parametrize("layout", ["plain", "sharded"])
def test_a_stored_dot_index_with_users_gives_its_pinned_answers(layout, engine):
    verify(STORED / "dot" / layout)
    index, plans = open_by(STORED / "dot" / layout, engine), set()
    for case in json.loads((STORED / "dot" / "answers.json").read_text()):
        assert_same_page(result := index.most_similar(**case["query"]), case["page"])
        plans.add(result.plan)
    assert plans >= ({"table", "overfetch"} if layout == "plain" else {"exact"})


def test_stored_points_give_their_pinned_answers(tmp_path, engine):
    """The index has lists and a table, a sealed segment, a tail and users."""
    pinned = json.loads((STORED / "euclidean" / "answers.json").read_text())
    verify(path := shutil.copytree(STORED / "euclidean" / "plain", tmp_path / "plain"))
    [manifest] = path.glob("versions/*/manifest.json")
    assert "euclidean" in json.loads(manifest.read_text())["requires"]
    with lists_at_no_cost():
        index, plans = open_by(path, engine), set()
        assert index.get_vectors(list(pinned["vectors"])).tolist() == list(
            pinned["vectors"].values()
        )
        for case in pinned["cases"]:
            assert_same_page(result := index.most_similar(**case["query"]), case["page"])
            plans.add(result.plan)
    assert plans >= {"table", "selector", "exact"}


def test_stored_factors_give_their_pinned_answers(engine):
    """Its lists drop dimensions, hold each row twice, and have strays."""
    verify(path := STORED / "factors" / "plain")
    with lists_at_no_cost():
        index = open_by(path, engine)
    for case in json.loads((STORED / "factors" / "answers.json").read_text()):
        assert_same_page(result := index.most_similar(**case["query"]), case["page"])
        assert not result.exact


def test_stored_packed_lists_and_bytes_give_their_pinned_answers(engine):
    verify(STORED / "packed" / "plain")
    index, plans = open_by(STORED / "packed" / "plain", engine), set()
    for case in json.loads((STORED / "packed" / "answers.json").read_text()):
        assert_same_page(result := index.most_similar(**case["query"]), case["page"])
        plans.add(result.plan)
    assert plans == {"table", "overfetch", "exact"}


def test_lists_stored_once_and_sums_give_their_pinned_answers(engine, on_disk):
    verify(path := STORED / "sums" / "plain")
    with lists_at_no_cost():
        index, plans = open_by(path, engine), set()
    assert index.info().on_disk == on_disk
    for case in json.loads((STORED / "sums" / "answers.json").read_text()):
        for exact in (True, False):
            result = index.most_similar(**case["query"], exact=exact, with_attributes=True)
            assert_same_page(result, case["page"])
            assert result.attributes == case["attributes"]
            plans.add(result.plan)
    assert plans > {"exact"}


@pytest.mark.parametrize("on_disk", [False])
def test_stored_sums_are_the_crc_32c_of_each_block():
    def crc(block):
        value = 0xFFFF_FFFF
        for byte in block:
            value ^= byte
            for _ in range(8):
                value = value >> 1 ^ value % 2 * 0x82F6_3B78
        return value ^ 0xFFFF_FFFF

    assert crc(b"123456789") == 0xE306_9283
    [path] = STORED.glob("sums/plain/versions/*/vectors.npy")
    data = path.read_bytes()
    expected = [crc(data[at : at + 4_096]) for at in range(0, len(data), 4_096)]
    assert np.fromfile(f"{path}.sums", "<u4").tolist() == expected


@pytest.mark.parametrize("on_disk", [False])
def test_rows_that_were_stored_without_sums_are_checked_at_opening_and_stay_on_disk(tmp_path):
    path = shutil.copytree(STORED / "page-discount" / "plain", tmp_path / "plain")
    [rows] = path.glob("versions/*/vectors.npy")
    index = Index.open(path, memory="300kB")
    assert index.info().on_disk
    np.testing.assert_allclose(index.get_vectors(index.list_keys(), norm=True), np.load(rows))
    rows.write_bytes(rows.read_bytes()[:-4] + b"1234")
    with pytest.raises(DamagedIndexError, match=r"vectors\.npy is damaged"):
        Index.open(path, memory="300kB")


@pytest.mark.parametrize("layout", ["plain", "sharded"])
def test_a_stored_live_index_has_its_compacted_and_its_logged_changes(tmp_path, layout, on_disk):
    pinned = json.loads((STORED / "live" / "answers.json").read_text(encoding="utf-8"))
    verify(path := shutil.copytree(STORED / "live" / layout, tmp_path / layout))
    for changes in (pinned["changes"], 0):
        index = Index.open(path)
        assert index.info().changes == changes
        assert (keys := index.list_keys()) == list(pinned["attributes"])
        assert index.get_attributes(keys) == list(pinned["attributes"].values())
        assert index.get_set("seen") == pinned["seen"]
        for key, page in pinned["pages"].items():
            assert_same_page(index.most_similar(key, topn=5, exclude_sets="seen"), page)
        compact(path)
    assert any(path.rglob("vectors.npy.sums")) == on_disk


@pytest.mark.parametrize("layout", ["plain", "sharded"])
def test_stored_types_and_their_logged_changes_give_their_pinned_answers(tmp_path, layout):
    pinned = json.loads((STORED / "types" / "answers.json").read_text())
    verify(path := shutil.copytree(STORED / "types" / layout, tmp_path / layout))
    for _ in range(2):
        info = (index := Index.open(path)).info()
        assert [info.attributes, info.declared_types] == pinned["types"]
        assert index.get_attributes(list(pinned["items"])) == list(pinned["items"].values())
        compact(path)


@pytest.mark.parametrize("layout", ["plain", "sharded"])
def test_types_change_in_a_live_index_that_was_stored_before_they_could(tmp_path, layout):
    """Its files have an empty column and long integers. Its log has a text that was deleted."""
    index = Index.open(path := shutil.copytree(STORED / "fixed-types" / layout, tmp_path / layout))
    values = {"price": 19.99, "empty": 7, "size": 5, "owner": 177}
    index.update_attributes("k1", values)
    for _ in range(2):
        assert Index.open(path).get_attributes("k1") == [values | {"owner": "177"}]
        assert [key for key, _ in Index.open(path).most_similar("k0", where=values)] == ["k1"]
        compact(path)


def test_stored_segments_and_their_tail_give_their_pinned_answers(tmp_path):
    pinned = json.loads((STORED / "segments" / "answers.json").read_text())
    verify(path := shutil.copytree(STORED / "segments" / "plain", tmp_path / "plain"))
    with lists_at_no_cost():
        assert Index.open(path).most_similar("n7", topn=3).plan == "selector"
        for _ in range(2):
            index = Index.open(path)
            assert (len(index), index.list_keys()[-8:]) == (pinned["count"], pinned["last keys"])
            assert index.get_attributes(list(pinned["items"])) == list(pinned["items"].values())
            ledger = index._backend._current.follower.ledger
            assert sorted(ledger.deleted_keys()) == pinned["deleted"]
            for case in pinned["cases"]:
                assert_same_page(index.most_similar(**case["query"]), case["page"])
            compact(path)


def test_lists_that_were_stored_without_factors_are_sealed_and_merged_so(tmp_path):
    index = Index.open(path := shutil.copytree(STORED / "segments" / "plain", tmp_path / "plain"))
    near, rng = index.get_vectors(index.list_keys()[:300], norm=True), np.random.default_rng(0)
    index.upsert(keys := [f"later {it}" for it in range(300)], rng.normal(near, 0.05))
    with (
        lists_at_no_cost(),
        mock.patch.multiple(tuning, MIN_ROWS=200, MIN_VALUES=0),
    ):
        for step in (seal, compact):
            step(path)
            assert not list(path.rglob("lists.factors.npy"))
            index, hits = Index.open(path), []
            for key in keys:
                page, true = (index.most_similar(key, topn=3, exact=it) for it in (False, True))
                assert not page.exact
                hits += [it in dict(true) for it, _ in page]
            assert np.mean(hits) >= 0.94


def test_a_stored_identity_finds_its_sets_and_log_in_a_shared_store(tmp_path):
    """Two indexes of one name share the file. The second was forked from the first."""
    folder = shutil.copytree(STORED / "identity", tmp_path / "elsewhere")
    for name, pinned in json.loads((folder / "answers.json").read_text()).items():
        index = Index.open(folder / name / "shop", sets=folder / "shared.sqlite")
        assert [index.info().version, index.list_keys(), index.get_set("seen")] == pinned


@pytest.mark.parametrize("on_disk", [False])
def test_an_index_of_format_1_is_trusted_only_as_far_as_it_was_fitted():
    index = Index.open(STORED / "format-1" / "plain")
    plans = [index.most_similar("k1", topn=1, offset=it).plan for it in (1, 11)]
    assert plans == ["overfetch", "exact"]


@pytest.mark.parametrize("topn", [1, 10, 30, 50])
def test_a_stored_rule_that_discounts_long_pages_keeps_its_recall(topn):
    index = Index.open(STORED / "page-discount" / "plain")
    unit, hits = index.get_vectors(index.list_keys(), norm=True), []
    for row in range(200):
        order = np.argsort(-unit @ unit[row]).astype(str)
        page = index.most_similar(str(row), topn=topn, exclude=order[:300])
        assert not page.exact
        hits += [key in order[300 : 300 + topn] for key, _ in page]
    assert np.mean(hits) >= 0.95


def test_stored_postings_and_their_model_give_their_pinned_answers(tmp_path):
    """The index has lists of several blocks, a sealed segment and a tail."""
    verify(path := shutil.copytree(STORED / "words" / "plain", tmp_path / "plain"))
    [manifest] = path.glob("versions/*/manifest.json")
    assert {"keywords", "embedding"} <= set(json.loads(manifest.read_text())["requires"])
    for _ in range(2):
        index = Index.open(path)
        for case in json.loads((STORED / "words" / "answers.json").read_text(encoding="utf-8")):
            assert_same_page(index.most_similar(topn=3, **case["query"]), case["page"])
        compact(path)
