"""An index that was written to a bucket in each layout still opens, and takes further changes.

Never rebuild these. A new layout adds a folder of its own.
"""

import json
from pathlib import Path

import pytest

from tests.buckets.models import build_model, fresh_page, strays, true_page
from tests.oracle import assert_same_page
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.buckets.pointer import LAYOUT_VERSION
from tonari_index.index import verify

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("layout", range(1, LAYOUT_VERSION + 1))
def test_a_stored_bucket_gives_its_pinned_answers(s3, bucket, layout):
    folder = STORED / f"bucket-{layout}"
    s3.upload(folder / "shop", bucket)
    for number, pinned in enumerate(json.loads((folder / "answers.json").read_text())):
        if number:
            rollback(bucket)
        assert verify(bucket).version == pinned["version"]
        assert_same_page(Index.open(bucket).most_similar("k0", topn=3), pinned["page"])
    build_model(bucket, 1, keep=1)
    assert fresh_page(bucket) == true_page(1)
    assert not strays(s3, bucket)
