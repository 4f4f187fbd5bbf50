"""How a version is divided. All of it is part of the index format."""

from collections import defaultdict
from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from tonari_index.format.entities import stored_spelling

FIRST_NEW_ROW = 1 << 40
"""A key that a live shard was given has this source row, plus its position in the log."""


def folder_name(shard: int) -> str:
    return f"shard-{shard}"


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
