"""How a version is divided. All of it is part of the index format."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tonari_index.format.entities import stored_spelling
from tonari_index.format.files import Files, Fingerprint

FIRST_NEW_ROW = 1 << 40
"""A key that a live index was given has this ordinal, plus its position in the log."""
SOURCE_ROWS = "source_rows.npy"
"""A shard has this file, with the source row of each of its rows. Those are their ordinals."""
ORDINALS = "ordinals.npy"
"""Any other segment may have this one, with its keys' ordinals. Without it they count from 0."""
USERS = "users."
"""Starts the names of the users' files. Those of their vectors are otherwise the items'."""
MODEL = "model"
"""This folder has the model that embeds text, which every shard needs."""
EMBEDDED = "embedded/texts.npy"
"""This pairs the digest of each text that the build embedded with its vector's, for the next."""
WORDS = "words."
"""Starts the names of the postings' files."""

# The other files of a sealed segment, any of which it may lack.
VECTOR_OWNERS, ATTRIBUTE_OWNERS = "vectors.owners.npy", "attribute-{}.owners.npy"
WORD_OWNERS = "words.owners.npy"
CODES, LIST_STARTS = "lists.codes.npy", "lists.starts.npy"
DELETED, CLEARED = "deleted.npy", "cleared.npy"
TOMBSTONES, REVIVED = "tombstones.npy", "revived.npy"


def folder_name(shard: int) -> str:
    return f"shard-{shard}"


def prefix_of(shard: int | None, segment: str = "") -> str:
    """Gives what the names of a segment's files start with. The first segment has no name."""
    return ("" if shard is None else f"{folder_name(shard)}/") + (segment and f"{segment}/")


def is_for_shard(name: str, shard: int | None) -> bool:
    """Says whether a reader of that shard, or of all, needs this file of a version."""
    return name.startswith((prefix_of(shard), f"{MODEL}/"))


def is_about_model(name: str) -> bool:
    """Says whether a file belongs to no segment, and so passes through every compaction."""
    return name == EMBEDDED or name.startswith(f"{MODEL}/")


def files_in(
    folder: Path, files: Mapping[str, Fingerprint], shard: int | None, segment: str = ""
) -> tuple[Path, dict[str, Fingerprint]]:
    """Gives one segment's folder in a version's, and its files."""
    prefix = prefix_of(shard, segment)
    own = ((name.removeprefix(prefix), it) for name, it in files.items() if name.startswith(prefix))
    return folder / prefix, {name: it for name, it in own if "/" not in name}


def read_ordinals(files: Files) -> NDArray[np.int64] | None:
    return next(map(files.array, filter(files.has, (SOURCE_ROWS, ORDINALS))), None)


def owner(key: str, shards: int) -> int:
    """Hashes a key to its shard, so that a router needs no table and shards are fair samples.

    An alias is stored with its key, which need not be the shard that its own hash names.
    """
    return xxh3_64_intdigest(stored_spelling(key).encode(errors="surrogatepass")) % shards


def by_owner(keys: Iterable[str], shards: int) -> dict[int, list[str]]:
    owned = defaultdict(list)
    for key in keys:
        owned[owner(key, shards)].append(key)
    return owned
