"""Named key sets: stored by key, so that they outlive any one version of an index."""

import os
from pathlib import Path

from tonari.errors import SettingsError
from tonari_index.format.directory import Directory, check_local
from tonari_index.sets.sqlite import SqliteStore
from tonari_index.sets.store import SetStore

SETS_FILE = "sets.sqlite"


def open_store(directory: Directory, location: str | os.PathLike[str] | None) -> SetStore:
    """Touches nothing until a set is used. Indexes that share a location keep their sets apart."""
    if location is None:
        # With no name, the sets follow a directory that is renamed or copied.
        return SqliteStore(directory.path / SETS_FILE, "")
    if str(location).startswith(("redis://", "rediss://")):
        return _open_redis(str(location), directory.name)
    if "://" in str(location) or not str(location):
        raise SettingsError(
            "--sets takes the path of an SQLite file or of a folder for one, or a URL that starts "
            "with redis:// or rediss://."
        )
    check_local(location)
    path = Path(location).absolute()
    path = path / SETS_FILE if path.is_dir() or str(location).endswith(os.sep) else path
    is_beside = path.resolve() == (directory.path / SETS_FILE).resolve()
    return SqliteStore(path, "" if is_beside else directory.name)


def anchored(location: str | os.PathLike[str] | None) -> str | None:
    """Gives a location that stays the same, whatever the working directory later is."""
    if location is None:
        return None
    text = os.fspath(location)
    if "://" in text or not text:
        return text
    check_local(text)
    return str(Path(text).absolute()) + os.sep * text.endswith(os.sep)


def _open_redis(url: str, owner: str) -> SetStore:
    try:
        from tonari_index.sets.redis import RedisStore
    except ImportError:
        raise SettingsError(
            "Key sets in Redis need redis-py, which is not installed. "
            'In a clone of Tonari, run: pip install ".[redis]"'
        ) from None
    return RedisStore(url, owner)
