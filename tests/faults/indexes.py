"""Indexes to break."""

import shutil
from dataclasses import replace

from tests.samples import build_uncalibrated, clustered, names
from tonari_builder import publish
from tonari_index.format.directory import Directory


def with_everything(folder, rows=1_500, dimensions=16, live=False):
    """An approximate index with every kind of file."""
    items = folder / "items.csv"
    lines = (f"k{row},c{row % 7},{row / 4},{row % 2 == 0}" for row in range(rows))
    items.write_text("\n".join(["key,colour,price,new", *lines]))
    vectors = clustered(rows, dimensions)
    vectors[3] = 0
    extras = {"items": items, "aliases": {"first": "k0"}, "precompute": 12}
    extras |= {"metric": "dot", "users": vectors[:4], "user_keys": names(4), "live": live}
    build_uncalibrated(vectors, folder / "index", keys=names(rows), recall=0.8, **extras)
    return folder / "index"


def republish(source, target, **changes):
    """Publishes the current version of `source` in `target`, as a build's last step does."""
    source, target = Directory(source), Directory(target)
    version = source.history()[0]
    manifest = source.manifest(version)
    with publish.staging(target) as staged:
        for name in manifest.files:
            shutil.copy(source.folder(version) / name, staged / name)
        return publish.publish(target, staged, replace(manifest, **changes), keep=3)
