"""What a live manifest says of its attributes, which no one shard could tell from its own files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tonari_index.format.attributes import read_attribute
from tonari_index.format.files import Files
from tonari_index.format.keys import KeyTable
from tonari_index.format.layout import folder_name
from tonari_index.format.manifest import Live, Manifest

MAX_LISTED_HOLDERS = 20


def surveyed(live: Live, manifest: Manifest, folder: Path) -> Live:
    """Fills in the `holders` and `long_integers` of the files in that folder."""
    places = [folder / folder_name(it) for it in range(len(manifest.shards))] or [folder]
    # A plain index sees all its own holders, and lists only the attributes that have none.
    limit = MAX_LISTED_HOLDERS if manifest.shards else 0
    holders: dict[str, list[str]] = {name: [] for name in manifest.attributes}
    long_integers = set(live.long_integers)
    for place in places:
        keys = KeyTable(Files(place), "keys")
        for number, (name, kind) in enumerate(manifest.attributes.items()):
            column = read_attribute(Files(place), number, kind)
            if kind == "text" and column.has_long_integers:
                long_integers.add(name)
            if name in holders:
                rows = np.flatnonzero(column.has_value())[: limit + 1]
                holders[name] += keys.keys_of(rows.astype(np.int32))
                if len(holders[name]) > limit:
                    del holders[name]
    return replace(live, holders=holders, long_integers=sorted(long_integers))
