"""Which index a directory holds, and the file in it that names that index's store."""

import json
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from tonari.errors import DamagedIndexError, TonariError
from tonari_index.buckets import directory_at, name_of
from tonari_index.format.directory import HAS_HISTORIES, POINTER, POINTER_LOCK, Directory
from tonari_index.format.manifest import Manifest

STORE_NOTE = "STORE"
FORGETS_NOTE = "FORGETS"
"""This one says how many requests to forget a user the store has had, at least."""


class StoreNote(NamedTuple):
    """What a directory remembers once its index has used a store."""

    identity: str
    store: str
    """The store's place, without any password. It is empty for the file beside the index."""
    directory: str
    """Where the directory was then, by which a copy can tell that it is one."""


def new_identity() -> str:
    return secrets.token_hex(16)


def is_name(identity: str) -> bool:
    """Says whether it is a folder's name, as it is for a directory that was stored without one."""
    return not re.fullmatch("[0-9a-f]{32}", identity)


def identity_of(directory: Directory) -> str:
    """Gives the name under which a shared store files this index. A new directory gets a new one.

    A live version's files are useless with another index's log, so they have the last word. Other
    versions may be built anywhere, and take on the sets of the directory that they are copied to.
    """
    manifest = current_manifest(directory)
    if manifest and manifest.live and manifest.identity:
        return manifest.identity
    if note := read_store_note(directory):
        # Without an identity of its own, a directory is another index under each other name.
        was_named = note.identity == Path(note.directory).name
        is_other = was_named and (directory.path.is_symlink() or original_of(directory, note))
        return directory.name if is_other else note.identity
    if manifest:
        return manifest.identity or directory.name
    for name in sorted(directory.stored()):
        with suppress(TonariError):
            return directory.manifest(name).identity or directory.name
    return directory.name if directory.is_published() else new_identity()


def current_manifest(directory: Directory) -> Manifest | None:
    try:
        return directory.with_current(directory.manifest)
    except TonariError:
        return None


def original_of(directory: Directory, note: StoreNote) -> str | None:
    """Finds the directory that this one is a copy of under another name, if it is still there."""
    if name_of(note.directory) == directory.name:
        return None
    with suppress(OSError, TonariError):
        original = directory_at(note.directory, directory.cache_root)
        if original.is_remote or directory.is_remote or not original.path.samefile(directory.path):
            theirs = read_store_note(original)
            return note.directory if theirs and theirs.identity == note.identity else None
    return None


def read_store_note(directory: Directory) -> StoreNote | None:
    path = f"{directory}/{STORE_NOTE}"
    try:
        if (text := directory.note(STORE_NOTE)) is None:
            return None
        stated = json.loads(text)
        return StoreNote(*(str(stated[it]) for it in StoreNote._fields))
    except OSError as error:
        raise DamagedIndexError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        raise DamagedIndexError(
            f"{path} is damaged. Delete it, and give the next command the index's --sets."
        ) from None


def write_store_note(directory: Directory, note: StoreNote, is_first: bool = False) -> None:
    """Of several that each write the first note, only one succeeds. Raises `OSError`."""
    directory.write_note(STORE_NOTE, json.dumps(note._asdict()) + "\n", is_first)


def shut_out_earlier_releases(directory: Directory) -> None:
    """Keeps releases that would show a forgotten user from opening a directory that they wrote.

    They refuse a version that has an identity anyway. A directory that is read-only goes without.
    """
    with suppress(OSError, TonariError):
        is_theirs = not all(directory.manifest(it).identity for it in directory.history())
        if is_theirs and not directory.is_remote and not directory.pointer_ending():
            with FileLock(directory.path / POINTER_LOCK):
                lines = [*directory.history(), HAS_HISTORIES]
                directory.write_note(POINTER, "".join(f"{it}\n" for it in lines))


def read_forgets(directory: Directory) -> int:
    path = f"{directory}/{FORGETS_NOTE}"
    try:
        text = directory.note(FORGETS_NOTE)
        return 0 if text is None else int(text)
    except OSError as error:
        raise DamagedIndexError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise DamagedIndexError(f"{path} is damaged. Delete it.") from None


def write_forgets(directory: Directory, count: int) -> None:
    """Notes the store's count of forgets. A directory that is read-only goes without."""
    with suppress(OSError):
        directory.write_note(FORGETS_NOTE, f"{count}\n")
