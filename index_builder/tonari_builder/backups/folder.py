"""The place where a backup is kept. Nothing else knows that it is a folder on a disk."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tonari_builder.publish import FOREIGN_FILES, sync
from tonari_index.format.directory import check_local
from tonari_index.format.files import WRITTEN_AT_ONCE
from tonari_sources.errors import BuildError

CATALOGUE = "BACKUP"
BLOB_NAME = re.compile(r"[0-9a-f]{16}-[0-9]+")
"""Any other file is named by its checksum and its size."""
_LOCK, _UNFINISHED = ".backup.lock", ".backup.new"


def is_of_a_backup(name: str) -> bool:
    return name == CATALOGUE or bool(BLOB_NAME.fullmatch(name))


class BackupFolder:
    """Named files, each of which appears whole or not at all. Its methods raise `OSError`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        check_local(path)
        self._path = Path(path).absolute()

    def __str__(self) -> str:
        return str(self._path)

    def names(self) -> list[str]:
        with suppress(FileNotFoundError):
            found = {it.name for it in self._path.iterdir()}
            return sorted(found - {_LOCK, _UNFINISHED, *FOREIGN_FILES})
        return []

    def read(self, name: str) -> Iterator[bytes]:
        with (self._path / name).open("rb") as file:
            while part := file.read(WRITTEN_AT_ONCE):
                yield part

    def write(self, name: str, parts: Iterable[bytes | memoryview]) -> None:
        """Writes a file durably. If `parts` raises an error, any earlier file stays as it was."""
        unfinished = self._path / _UNFINISHED
        try:
            with unfinished.open("wb") as file:
                file.writelines(parts)
            sync(unfinished)
            unfinished.replace(self._path / name)
            sync(self._path)
        finally:
            unfinished.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)

    @contextmanager
    def only_writer(self) -> Iterator[None]:
        """Makes the place if need be, and removes it again if nothing is left in it."""
        is_new = not self._path.exists()
        self._path.mkdir(parents=True, exist_ok=True)
        if is_new and os.access(self._path.parent, os.R_OK):
            sync(self._path.parent)
        try:
            lock = FileLock(self._path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise BuildError(f"Another backup is writing to {self}. Wait for it to end.") from None
        with lock:
            try:
                # A backup that was killed may have left half of a large file.
                self.remove(_UNFINISHED)
                yield
            finally:
                if not self.names():
                    with suppress(OSError):
                        self.remove(_LOCK)
                        if is_new:
                            self._path.rmdir()
