"""A file in the index's directory that names its log, so that no one reads another store's."""

import os
from contextlib import suppress
from pathlib import Path

from tonari.errors import SetStoreError
from tonari_index.changes.log.records import Head, ItemLog
from tonari_index.format.directory import Directory
from tonari_index.sets import SETS_FILE

NOTE = "CHANGES"
# In place of the id of a log that has had no write, but is known not to be beside the index.
ELSEWHERE = "-"


def write_note(directory: Directory, log: ItemLog, head: Head) -> None:
    """Records which log the index uses. A directory that is read-only goes without."""
    path, new = directory.path / NOTE, directory.path / f".{NOTE}.{os.getpid()}"
    with suppress(OSError):
        id = head.id or ("" if _is_beside(directory, log) else ELSEWHERE)
        if id and _read_note(directory)[0] in ("", ELSEWHERE):
            new.write_text(f"{id} {log.place}\n", "utf-8", "replace")
            new.replace(path)


def checked_head(directory: Directory, log: ItemLog) -> Head:
    (id, place), head = _read_note(directory), log.read(2**62)[0]
    if _is_beside(directory, log) if id == ELSEWHERE else id not in ("", head.id):
        raise SetStoreError(
            f"The changes to {directory.name} are logged in {place}, and {log.place} does not "
            f"hold that log. Pass its place as --sets. If it is lost, delete "
            f"{directory.path / NOTE} to go on from the last compaction."
        )
    return head


def _read_note(directory: Directory) -> tuple[str, str]:
    try:
        id, _, place = (directory.path / NOTE).read_text("utf-8", "replace").strip().partition(" ")
    except FileNotFoundError:
        return "", ""
    return id, place


def _is_beside(directory: Directory, log: ItemLog) -> bool:
    return Path(log.place).resolve() == (directory.path / SETS_FILE).resolve()
