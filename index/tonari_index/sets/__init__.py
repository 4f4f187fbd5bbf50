"""Named key sets: stored by key, so that they outlive any one version of an index."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from tonari._wire.rpcs.sets import SetListing
from tonari.errors import SettingsError, TonariError, quote
from tonari_index.format.directory import Directory, check_local
from tonari_index.sets.binding import SETS_FILE, Binding
from tonari_index.sets.identity import identity_of
from tonari_index.sets.sqlite import SqliteStore
from tonari_index.sets.store import SetStore

__all__ = ["SETS_FILE", "anchored", "open_store", "unadopted"]


def open_store(
    directory: Directory, location: str | os.PathLike[str] | None, identity: str | None = None
) -> SetStore:
    """Touches no store until it is used. One that several indexes share files each by identity."""
    identity = identity or identity_of(directory)
    store: SetStore
    if str(location).startswith(("redis://", "rediss://")):
        store, is_beside = _open_redis(str(location), identity), False
    else:
        beside = directory.path / SETS_FILE
        path = beside if location is None else _file_at(location)
        is_beside = path.resolve() == beside.resolve()
        # With no owner, the sets follow a directory that is renamed or copied.
        store = SqliteStore(path, "" if is_beside else identity)
    store.binding = Binding(directory, identity, store, is_beside)
    return store


def unadopted(store: SetStore, location: str | os.PathLike[str] | None) -> str | None:
    """Tells of key sets under the folder's name that no index uses, if this index has none."""
    binding, first = store.binding, SetListing(limit=1)
    if binding.is_beside or binding.identity == (name := binding.directory.name):
        return None
    named = open_store(Directory(os.devnull), location, name)
    with suppress(TonariError):
        if not named.mark() and not store.sizes(first) and named.sizes(first):
            return (
                f"{store.place} has key sets under the name {quote(name)}, from a directory that "
                f"had no identity. If {binding.directory} replaces that one, take them over "
                f"and restart: `{binding.command('adopt', shlex.quote(name))}`"
            )
    return None


def _file_at(location: str | os.PathLike[str]) -> Path:
    if "://" in str(location) or not str(location):
        raise SettingsError(
            "--sets takes the path of an SQLite file or of a folder for one, or a URL that starts "
            "with redis:// or rediss://."
        )
    check_local(location)
    path = Path(location).absolute()
    return path / SETS_FILE if path.is_dir() or str(location).endswith(os.sep) else path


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
