"""The place where a backup is kept. That is a folder on a disk, or an address in a bucket."""

import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock, Timeout

from tonari.errors import DamagedIndexError
from tonari_builder.publish import FOREIGN_FILES, sync
from tonari_index.format.directory import check_local
from tonari_index.format.files import WRITTEN_AT_ONCE
from tonari_index.storage.address import is_address
from tonari_index.storage.bucket import ABSENT, Bucket
from tonari_index.storage.faults import BucketError, ConflictError, MissingObjectError
from tonari_index.storage.requests import PART_BYTES
from tonari_sources.errors import BuildError

CATALOGUE = "BACKUP"
BLOB_NAME = re.compile(r"[0-9a-f]{16}-[0-9]+")
"""Any other file is named by its checksum and its size."""
_LOCK, _UNFINISHED = ".backup.lock", ".backup.new"


def is_of_a_backup(name: str) -> bool:
    return name == CATALOGUE or bool(BLOB_NAME.fullmatch(name))


def backup_at(place: str | os.PathLike[str]) -> "BackupPlace":
    return BackupBucket(place) if is_address(place) else BackupFolder(place)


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

    def commit(self, catalogue: bytes, needed: Collection[str]) -> None:
        """Makes a new backup take effect, and removes the files that it does not need."""
        self.write(CATALOGUE, [catalogue])
        self.keep_only(needed)

    def keep_only(self, needed: Collection[str]) -> None:
        for name in _unneeded(self.names(), needed):
            self._remove(name)

    def _remove(self, name: str) -> None:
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
                self._remove(_UNFINISHED)
                yield
            finally:
                if not self.names():
                    with suppress(OSError):
                        self._remove(_LOCK)
                        if is_new:
                            self._path.rmdir()


class BackupBucket:
    """The same files as objects, and no lock, which a killed backup would leave behind.

    The catalogue is replaced by a conditional write, so of two backups at once, one is refused.
    Only the other removes anything, and only what was there before its write.
    """

    def __init__(self, address: str | os.PathLike[str]) -> None:
        self._bucket, self._replaced = Bucket(address), (b"", ABSENT)

    def __str__(self) -> str:
        return self._bucket.address

    def names(self) -> list[str]:
        found = {it.name.partition("/")[0] for it in self._bucket.listing()}
        return sorted(found - {"", _LOCK, _UNFINISHED, *FOREIGN_FILES})

    def read(self, name: str) -> Iterator[bytes]:
        try:
            yield from self._bucket.parts(name)
        except MissingObjectError:
            raise FileNotFoundError(name) from None

    def write(self, name: str, parts: Iterable[bytes | memoryview]) -> None:
        if (size := int(name.partition("-")[2])) > PART_BYTES:
            self._bucket.upload_parts(name, parts, size)
        else:
            self._bucket.write(name, b"".join(parts))

    def commit(self, catalogue: bytes, needed: Collection[str]) -> None:
        (old, tag), names = self._replaced, self.names()
        if not set(names).issuperset(needed):
            raise self._overtaken()
        # The same bytes would keep the tag, and so let a rival's write through.
        catalogue = old + b"\n" if old.rstrip() == catalogue.rstrip() else catalogue
        try:
            self._replaced = catalogue, self._bucket.write(CATALOGUE, catalogue, tag)
        except ConflictError:
            raise self._overtaken() from None
        try:
            self._bucket.delete(_unneeded(names, needed))
        except BucketError as error:
            warnings.warn(f"Old files may be left. {error}", RuntimeWarning, stacklevel=1)

    @contextmanager
    def only_writer(self) -> Iterator[None]:
        self._replaced = self._catalogue()
        try:
            yield
        except DamagedIndexError:
            if self._catalogue() != self._replaced:
                raise self._overtaken() from None
            raise

    def _catalogue(self) -> tuple[bytes, str]:
        with suppress(MissingObjectError):
            data, info = self._bucket.read(CATALOGUE)
            return data, info.tag
        return b"", ABSENT

    def _overtaken(self) -> BuildError:
        return BuildError(
            f"Another backup has written to {self} meanwhile, so this one is refused. Run it again "
            f"if it is still wanted."
        )


BackupPlace: TypeAlias = BackupFolder | BackupBucket


def _unneeded(names: list[str], needed: Collection[str]) -> list[str]:
    return [it for it in names if BLOB_NAME.fullmatch(it) and it not in needed]
