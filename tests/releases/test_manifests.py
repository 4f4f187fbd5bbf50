"""A manifest may grow: what a reader passes over, and what it refuses."""

import json
from collections import defaultdict
from dataclasses import make_dataclass

import pytest
import xxhash

from harness.programs import refusal
from tests.samples import clustered, names
from tonari import NewerFormatError
from tonari_builder import build
from tonari_index import Index
from tonari_index.format import manifest

NEEDED = dict(faiss_version="", created="", source="", settings={}, count=1, dimensions=1)  # noqa: C408


@pytest.fixture
def index(tmp_path):
    build(clustered(50, 8), tmp_path / "index", keys=names(50))
    return tmp_path / "index"


def republish(index, **fields):
    """As a later release would have written it."""
    [folder] = (index / "versions").iterdir()
    text = json.dumps(json.loads((folder / "manifest.json").read_text()) | fields).encode()
    (folder / "manifest.json").write_bytes(text)
    version = f"1-{xxhash.xxh3_64_hexdigest(text)}"
    folder.rename(folder.with_name(version))
    (index / "CURRENT").write_text(f"{version}\n")


@pytest.mark.parametrize("format_version", [1, 2])
def test_an_unknown_field_is_passed_over(index, format_version):
    before = Index.open(index).most_similar("k1")
    republish(index, format_version=format_version, owner={"team": "search"}, requires=[])
    assert Index.open(index).most_similar("k1") == before


def test_a_feature_that_the_reader_lacks_is_refused_by_name(index, monkeypatch):
    republish(index, format_version=2, requires=["folded-rows", "tinted-keys"])
    assert "'folded-rows', 'tinted-keys'" in refusal("query", index, "k1")
    monkeypatch.setattr(manifest, "FEATURES", {"folded-rows"})
    with pytest.raises(NewerFormatError, match=r"requires 'tinted-keys'.*Upgrade"):
        Index.open(index)
    monkeypatch.setattr(manifest, "FEATURES", {"folded-rows", "tinted-keys"})
    assert len(Index.open(index)) == 50


def test_a_higher_format_is_refused(index):
    republish(index, format_version=manifest.FORMAT_VERSION + 1)
    with pytest.raises(NewerFormatError, match="Upgrade"):
        Index.open(index)


def test_only_the_newest_format_is_written(tmp_path):
    manifest.Manifest(**NEEDED).write(tmp_path)
    stated = json.loads((tmp_path / "manifest.json").read_text())
    assert stated["format_version"] == manifest.FORMAT_VERSION


@pytest.mark.parametrize("grown", ["Manifest", "ShardEntry", "StopRule"])
@pytest.mark.parametrize("value", [True, False])
def test_a_field_added_anywhere_is_kept(tmp_path, monkeypatch, grown, value):
    bases, options = (getattr(manifest, grown),), {"frozen": True, "kw_only": True}
    kind = make_dataclass(grown, [("added", bool, True)], bases=bases, **options)
    monkeypatch.setattr(manifest, grown, kind)
    added = defaultdict(dict, {grown: {"added": value}})
    rule = manifest.StopRule(weights=[], least=[], tolerance=0, margin=0, **added["StopRule"])
    shard = manifest.ShardEntry(count=1, recall={}, stop_rule=rule, **added["ShardEntry"])
    whole = manifest.Manifest(**NEEDED, shards=[shard], **added["Manifest"])
    read = manifest.Manifest.read(tmp_path, whole.write(tmp_path))
    assert read == whole
