"""Named key sets: stored by key, so that they outlive any one version of an index."""

import os
from pathlib import Path

from tonari.errors import SettingsError
from tonari_index.directory import Directory
from tonari_index.sets.cache import SetBitmaps
from tonari_index.sets.sqlite import SqliteStore
from tonari_index.sets.store import SetStore

__all__ = ["SETS_FILE", "SetBitmaps", "SetStore", "open_store"]

SETS_FILE = "sets.sqlite"


def open_store(directory: Directory, location: str | os.PathLike[str] | None) -> SetStore:
    """Touches nothing until a set is used. Indexes that share a location keep their sets apart."""
    if location is None:
        # With no name, the sets follow a directory that is renamed or copied.
        return SqliteStore(directory.path / SETS_FILE, "")
    if "://" in str(location):
        raise SettingsError("--sets takes the path of an SQLite file, or of a folder for one.")
    path = Path(location).absolute()
    path = path / SETS_FILE if path.is_dir() or str(location).endswith(os.sep) else path
    return SqliteStore(path, "" if path == directory.path / SETS_FILE else directory.name)
