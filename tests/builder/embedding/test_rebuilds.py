"""The model stays with its index, and no text is embedded twice."""

import shutil
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.tiny_model import WORDS, expected_vectors, tiny_model
from tonari import DamagedIndexError
from tonari_builder import BuildError, backup, build, compact, create, restore
from tonari_builder.embedding import source
from tonari_builder.publish import JOURNAL
from tonari_builder.query_samples import SAMPLED
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.buckets import directory_at
from tonari_index.opening import open_version
from tonari_index.sets import open_store

TEXTS = [f"{a} {b}" for a in WORDS[:4] for b in WORDS[10:20]]
KEYS = [f"k{it}" for it in range(len(TEXTS))]


def building(path, model, texts=TEXTS, **options):
    table = pd.DataFrame({"key": KEYS[: len(texts)], "name": texts})
    return build(table, path, embed=model, text_columns="name", **options)


def assert_holds(path, texts, seed=0):
    found = Index.open(path).get_vectors(KEYS[: len(texts)])
    assert_allclose(found, expected_vectors(texts, seed), atol=1e-6)


def embedder(path, shard=None):
    directory = directory_at(path)
    store = open_store(directory, None)
    return open_version(directory, directory.history()[0], store, shard).embedder


@pytest.mark.parametrize("first", [{}, {"shards": 2}, {"metric": "euclidean"}])
def test_a_rebuild_embeds_only_what_changed(model, tmp_path, embedded, first):
    texts = [*TEXTS[:-3], TEXTS[0], TEXTS[0].upper(), " ".join(WORDS)]
    building(path := tmp_path / "index", model, texts, **first)
    assert len(embedded) == len(texts) - 1
    embedded.clear()
    notes = building(path, model, texts := [*texts[:4:-1], "new clock"], force=True).notes
    assert embedded == ["new clock"]
    assert "Texts cut to the model's 32 tokens (1): 'k0'." in notes
    assert_holds(path, texts)
    assert len({it.stat().st_ino for it in path.glob("versions/*/model/model.onnx")}) == 1

    building(path, tiny_model(model, seed=1), texts)
    assert_holds(path, texts, seed=1)
    with pytest.raises(BuildError, match=r"without its model 'tiny' \(--embed\)"):
        build(expected_vectors(TEXTS), path, keys=KEYS)


def test_an_interrupted_build_goes_on(model, tmp_path, embedded, monkeypatch):
    def interrupt(stage, done, total):
        if stage == "Embedding" and done >= 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(source, "TEXTS_AT_ONCE", 10)
    monkeypatch.setattr(source, "core_count", lambda: 1)
    with pytest.raises(KeyboardInterrupt):
        building(path := tmp_path / "index", model, progress=interrupt)
    # A crash may leave half a record, or one whose bytes never reached the disk.
    kept = bytearray((path / JOURNAL).read_bytes()[:-5])
    kept[80:84] = bytes(4)
    (path / JOURNAL).write_bytes(kept)
    shutil.copytree(path, other := tmp_path / "other")
    embedded.clear()
    building(path, model)
    assert embedded == [TEXTS[0], *TEXTS[19:]]
    assert_holds(path, TEXTS)
    assert not (path / JOURNAL).exists()
    building(other, tiny_model(model, seed=1))
    assert_holds(other, TEXTS, seed=1)


def test_damage_is_found_and_not_passed_on(model, tmp_path):
    building(path := tmp_path / "index", model)
    for name in ("model/model.onnx", "vectors.npy"):
        file = next(path.glob(f"versions/*/{name}"))
        file.write_bytes(file.read_bytes()[:-8] + bytes(8))
        with pytest.raises(DamagedIndexError, match=r"model.onnx"):
            Index.open(path)
    building(path, model)
    assert_holds(path, TEXTS)


@pytest.mark.parametrize("shards", [1, 2])
def test_the_model_outlives_every_change(model, tmp_path, embedded, shards):
    building(path := tmp_path / "index", model, live=True, shards=shards)
    first = embedder(path, shards - 1 or None)
    with Index.open(path) as index:
        index.upsert(["k0", "k1"], [np.ones(16), 2 * index["k1"]])
        compact(path, full=False)
        index.delete("k2")
        compact(path)
    embedded.clear()
    building(path, model, drop_changes=True)
    assert embedded[:-SAMPLED] == TEXTS[:3]
    assert_holds(path, TEXTS)
    building(path, tiny_model(model, seed=1))
    rollback(path)
    backup(path, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "restored")
    assert embedder(tmp_path / "restored") is first
    assert_allclose(first.queries(TEXTS), expected_vectors(TEXTS), atol=1e-6)


def test_live_builds_share_a_space_if_they_share_a_model(model, tmp_path):
    start = datetime.now(UTC)
    create(path := tmp_path / "index", embed=model, text_columns="name")
    with Index.open(path) as index:
        index.upsert("new", np.ones(16))
    assert building(path, model, replay_since=start).count == len(KEYS) + 1
    other = building(path, tiny_model(model, seed=1), replay_since=start)
    assert other.count == len(KEYS)
    assert "they have different models" in " ".join(other.notes)


def test_a_live_build_of_other_text_columns_is_in_another_space(model, tmp_path):
    create(path := tmp_path / "index", embed=model, text_columns="key,name")
    assert "they embed different --text-columns" in " ".join(building(path, model).notes)


def test_an_index_that_starts_small_keeps_typed_queries_to_calibrate_on(model, tmp_path):
    create(tmp_path / "empty", embed=model, text_columns="name")
    building(tmp_path / "small", model, live=True)
    for name in ("empty", "small"):
        [samples] = (tmp_path / name).glob("versions/*/samples.vector.npy")
        assert (np.load(samples) @ expected_vectors(["lantern"])[0]).max() == pytest.approx(1)
