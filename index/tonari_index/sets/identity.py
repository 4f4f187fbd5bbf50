"""Which index a directory holds, and the file in it that names that index's store."""

import json
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tonari.errors import DamagedIndexError, TonariError
from tonari_index.format.directory import POINTER, VERSIONS, Directory
from tonari_index.format.manifest import Manifest

STORE_NOTE = "STORE"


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
    for path in sorted(directory.path.glob(f"{VERSIONS}/[0-9]*")):
        with suppress(TonariError):
            return directory.manifest(path.name).identity or directory.name
    return directory.name if (directory.path / POINTER).exists() else new_identity()


def current_manifest(directory: Directory) -> Manifest | None:
    try:
        return directory.with_current(directory.manifest)
    except TonariError:
        return None


def original_of(directory: Directory, note: StoreNote) -> str | None:
    """Finds the directory that this one is a copy of under another name, if it is still there."""
    original = Directory(note.directory)
    with suppress(OSError, TonariError):
        if original.name != directory.name and not original.path.samefile(directory.path):
            theirs = read_store_note(original)
            return note.directory if theirs and theirs.identity == note.identity else None
    return None


def read_store_note(directory: Directory) -> StoreNote | None:
    path = directory.path / STORE_NOTE
    try:
        stated = json.loads(path.read_bytes())
        return StoreNote(*(str(stated[it]) for it in StoreNote._fields))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise DamagedIndexError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        raise DamagedIndexError(
            f"{path} is damaged. Delete it, and give the next command the index's --sets."
        ) from None


def write_store_note(directory: Directory, note: StoreNote, is_first: bool = False) -> None:
    """Of several that each write the first note, only one succeeds. Raises `OSError`."""
    path, new = directory.path / STORE_NOTE, directory.path / f".{STORE_NOTE}.{new_identity()}"
    try:
        with new.open("x") as file:
            print(json.dumps(note._asdict()), file=file, flush=True)
            os.fsync(file.fileno())
        if is_first:
            # Some file systems have no links.
            with suppress(OSError):
                path.hardlink_to(new)
        if not is_first or not path.exists():
            new.replace(path)
    finally:
        new.unlink(missing_ok=True)
