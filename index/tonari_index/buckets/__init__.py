"""An index directory in a bucket: its pointer, the copy in a cache, and keeping up with it."""

import os
from collections.abc import Callable
from pathlib import Path

from tonari_index.buckets.directory import BucketDirectory
from tonari_index.format.directory import Directory
from tonari_index.storage.address import is_address, spelled

__all__ = ["BucketDirectory", "anchored_place", "directory_at", "name_of"]


def directory_at(
    place: str | os.PathLike[str],
    cache: str | os.PathLike[str] | None = None,
    if_away: Callable[[str], None] | None = None,
) -> Directory:
    """Gives the directory at a path, or the one at an address as it is now.

    If the bucket is out of reach and `if_away` is there to be told so, the cache stands in for it.
    """
    if not is_address(place):
        return Directory(place)
    directory = BucketDirectory(place, cache)
    if if_away:
        directory.look_or_recall(if_away)
    else:
        directory.look()
    return directory


def name_of(place: str | os.PathLike[str]) -> str:
    return Path(anchored_place(place)).name


def anchored_place(place: str | os.PathLike[str]) -> str:
    """Spells a path or an address so that it means the same in any working directory."""
    return spelled(place) if is_address(place) else str(Directory(place))
