"""A backup's files, which are named by their contents, so that none is copied twice."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import xxhash

from tonari.errors import DamagedIndexError
from tonari_builder.backups.folder import BackupPlace
from tonari_index.format.files import Fingerprint

Bytes = TypeVar("Bytes", bytes, memoryview)


def blob_name(file: Fingerprint) -> str:
    return f"{file['xxh3']}-{file['size']}"


def name_for(data: bytes) -> str:
    return blob_name({"size": len(data), "xxh3": xxhash.xxh3_64_hexdigest(data)})


def size_of(*names: str) -> int:
    return sum(int(it.partition("-")[2]) for it in names)


def checked(parts: Iterable[Bytes], name: str, fault: Callable[[], Exception]) -> Iterator[Bytes]:
    """Passes the parts on, and raises `fault` at the end unless they are what `name` says."""
    digest, size = xxhash.xxh3_64(), 0
    for part in parts:
        digest.update(part)
        size += len(part)
        yield part
    if blob_name({"size": size, "xxh3": digest.hexdigest()}) != name:
        raise fault()


class Blobs:
    """The files of one backup, checked whenever they are read."""

    def __init__(self, folder: BackupPlace) -> None:
        self.folder, self._whole = folder, set[str]()
        self.copied = 0
        """How many bytes have been written."""

    def parts(self, name: str) -> Iterator[bytes]:
        changed = f"its file {name} differs from its checksum"
        try:
            yield from checked(self.folder.read(name), name, lambda: self.damaged(changed))
        except FileNotFoundError:
            raise self.damaged(f"its file {name} is missing") from None
        except OSError as error:
            raise self.damaged(f"its file {name} cannot be read: {error.strerror}") from None
        self._whole.add(name)

    def read(self, name: str) -> bytes:
        return b"".join(self.parts(name))

    def check(self, name: str) -> None:
        if name not in self._whole:
            for _ in self.parts(name):
                pass

    def has(self, name: str) -> bool:
        """Reads the file, since a backup that counted on a damaged one could not be restored."""
        try:
            self.check(name)
        except DamagedIndexError:
            return False
        return True

    def add(self, name: str, parts: Iterable[bytes | memoryview]) -> str:
        if not self.has(name):
            self.folder.write(name, parts)
            self._whole.add(name)
            self.copied += size_of(name)
        return name

    def add_bytes(self, data: bytes) -> str:
        return self.add(name_for(data), [data])

    def damaged(self, fault: str) -> DamagedIndexError:
        return DamagedIndexError(
            f"The backup in {self.folder} is damaged or partial: {fault}. Copy it again, or run "
            f"`tonari backup` again, which repairs it."
        )
