"""An index in a bucket brings its model, and its vectors, to whichever machine needs them."""

import shutil

import pandas as pd
from numpy.testing import assert_allclose

from tests.tiny_model import WORDS, expected_vectors, tiny_model
from tonari_builder import build
from tonari_builder.publish import JOURNAL
from tonari_index.buckets import directory_at
from tonari_index.opening import open_version
from tonari_index.sets import open_store


def test_a_builder_and_a_shard_need_only_the_bucket(bucket, tmp_path):
    table, options = pd.DataFrame({"key": WORDS}), {"text_columns": "key", "shards": 2}
    build(table[1:], bucket, embed=tiny_model(tmp_path / "tiny"), cache=tmp_path / "a", **options)
    shutil.rmtree(tmp_path / "tiny")
    info = build(table, bucket, embed="tiny", cache=tmp_path / "b", **options)
    assert "Embedded 1 text, and kept" in " ".join(info.notes)
    assert not list(tmp_path.rglob(JOURNAL))
    directory = directory_at(bucket, tmp_path / "c")
    shard = open_version(directory, info.version, open_store(directory, None), shard=1)
    assert_allclose(shard.embedder.queries(WORDS), expected_vectors(WORDS), atol=1e-6)
