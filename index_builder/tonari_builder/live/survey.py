"""What a live manifest says of its attributes, which no one shard could tell from its own files."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tonari._core.attribute_types import from_parts
from tonari_index.changes.snapshot.attributes import LayeredAttributes
from tonari_index.changes.snapshot.sealed import first_layer
from tonari_index.format.attributes.table import Attributes, read_attributes
from tonari_index.format.files import Files
from tonari_index.format.keys import KeyTable
from tonari_index.format.layout import prefix_of, read_ordinals
from tonari_index.format.manifest import Live, Manifest
from tonari_index.native.kernel import Rows

MAX_LISTED_HOLDERS = 20


def surveyed(live: Live, manifest: Manifest, folder: Path) -> Live:
    """Fills in the `holders` and `long_integers` of a build's files in that folder."""

    def of_shard(shard: int | None) -> tuple[Callable[[Rows], list[str]], Attributes]:
        keys = KeyTable(files := Files(folder / prefix_of(shard)), "keys")
        below = read_attributes(files, manifest, keys.count)
        ordinals, types = read_ordinals(files), from_parts(manifest.attributes, {})
        ordinals = np.arange(keys.count) if ordinals is None else ordinals
        deleted = first_layer(files, lambda it: ordinals.searchsorted(it).astype(np.int32))
        return keys.keys_of, LayeredAttributes(below, [deleted], types, keys.count)

    return with_holders(live, manifest, map(of_shard, range(len(manifest.shards)) or [None]))


def with_holders(
    live: Live, manifest: Manifest, parts: Iterable[tuple[Callable[[Rows], list[str]], Attributes]]
) -> Live:
    """Does the same from each shard's way to its keys, and its attributes."""
    # A plain index sees all its own holders, and lists only the attributes that have none.
    limit = MAX_LISTED_HOLDERS if manifest.shards else 0
    holders: dict[str, list[str]] = {name: [] for name in manifest.kinds}
    long_integers = set(live.long_integers)
    for keys_of, attributes in parts:
        for name, kind in manifest.kinds.items():
            if kind == "text" and attributes.has_long_integers(name):
                long_integers.add(name)
            if name in holders and (limit or attributes.is_vacant(name)):
                rows = np.flatnonzero(attributes.has_value(name))[: limit + 1]
                holders[name] += keys_of(rows.astype(np.int32))
                if len(holders[name]) <= limit:
                    continue
            holders.pop(name, None)
    return replace(live, holders=holders, long_integers=sorted(long_integers))
