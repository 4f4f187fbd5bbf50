"""A live index by distance, far from the origin, through its whole life."""

import numpy as np
import pytest

from harness.programs import tonari
from tests.index.euclidean.points import assert_nearest, points
from tonari import InvalidQueryError
from tonari_builder import backup, build, compact, create, restore
from tonari_index import Index

ROWS = points(500, 20, 10_000)


def check(index, rows, gone=()):
    kept = np.setdiff1d(np.arange(len(rows)), gone)
    assert np.array_equal(index.get_vectors(kept), rows[kept])
    for positive in ([3], [5], [5, 6, (7, 2.0)], [np.zeros(20, np.float32)]):
        assert_nearest(index, rows, positive, gone=gone)
    scores = np.where(rows.any(axis=1), rows.astype(np.float64) @ (rows[5] - 10_000), -np.inf)
    [(key, score)] = index.most_similar(rows[5] - 10_000, topn=1, metric="dot", allow=kept[10:])
    assert [score, scores[int(key)]] == pytest.approx([scores[kept[10:]].max()] * 2, abs=0.2)


def test_an_index_that_starts_empty(tmp_path):
    create(path := tmp_path / "shop", 20, "euclidean")
    index, rows = Index.open(path), ROWS.copy()
    assert index.most_similar(rows[0]) == []
    for start, end in ((0, 40), (40, 70), (70, 300)):
        index.upsert(range(start, end), rows[start:end])
        check(index, rows[:end])
    compact(path)
    rows[[5, 100]] = rows[[400, 3]]
    index.upsert([5, 100, *range(300, 500)], rows[[5, 100, *range(300, 500)]])
    index.delete(gone := [12, 350])
    check(index, rows, gone)
    backup(path, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "restored")
    check(Index.open(tmp_path / "restored"), rows, gone)
    compact(path)
    check(index, rows, gone)
    with pytest.raises(InvalidQueryError, match=r"longer than 1e\+18"):
        index.upsert("long", np.full(20, 1e18))
    index.delete(index.list_keys())
    assert compact(path).count == 0
    index.upsert(range(100), ROWS[:100])
    check(index, ROWS[:100])


def test_the_command_loads_and_exports_the_very_rows(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    for arguments in (
        ("create", "shop", "--dim", 20, "--metric", "euclidean"),
        ("items", "upsert", "shop", "rows.npy", "--row-keys"),
        ("export", "shop", "shop.parquet"),
    ):
        done = tonari(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert build(tmp_path / "shop.parquet", tmp_path / "again").metric == "euclidean"
    check(Index.open(tmp_path / "again"), ROWS)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_rebuild_tells_one_model_from_another(tmp_path, shards):
    options = {"metric": "euclidean", "row_keys": True, "live": True, "shards": shards}
    build(ROWS[:400], tmp_path, **options)
    Index.open(tmp_path).upsert(range(400, 500), ROWS[400:])
    build(ROWS[:400], tmp_path, replay_since="2000-01-01", **options)
    check(Index.open(tmp_path), ROWS)
    other = build(points(400, 20, 10_000, seed=1), tmp_path, replay_since="2000-01-01", **options)
    assert any("In another space" in it for it in other.notes)
    assert len(Index.open(tmp_path)) == 400
