"""The files of one version, mapped into memory and checked before anything parses them."""

import hashlib
import mmap
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import cffi
import numpy as np
import xxhash
from numpy.typing import NDArray

from tonari.errors import DamagedIndexError

REMEDY = "Copy the index again, rebuild it, or run `tonari rollback`."
# Linux caches a file in large pages if it is written in large parts.
WRITTEN_AT_ONCE = 32 << 20

# Python's mmap keeps a descriptor open for each mapping, and an index may have thousands of files.
_ffi: Any = cffi.FFI()
_ffi.cdef("""
    void *mmap(void *start, size_t size, int protection, int flags, int file, int64_t offset);
    int munmap(void *start, size_t size);
    int madvise(void *start, size_t size, int advice);
""")
_libc, _MAP_FAILED = _ffi.dlopen(None), _ffi.cast("void *", -1)


class Fingerprint(TypedDict):
    """What a file must be, as the manifest records it."""

    size: int
    xxh3: str


def damaged(path: Path, fault: str) -> DamagedIndexError:
    return DamagedIndexError(f"{path} {fault}. {REMEDY}")


def fingerprint(path: Path) -> Fingerprint:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, xxhash.xxh3_64)
    return {"size": path.stat().st_size, "xxh3": digest.hexdigest()}


def write_array(path: Path, count: int, parts: Iterable[NDArray[Any]]) -> None:
    """Writes a matrix of `count` rows, which is never whole in memory."""
    # Written, not mapped: a full disk must be an error, not a signal.
    with path.open("wb", WRITTEN_AT_ONCE) as file:
        for part in parts:
            if not file.tell():
                shape = count, part.shape[1]
                header = {"descr": part.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(part.tobytes())


class FileState(NamedTuple):
    """What tells whether a file has been replaced or written to."""

    identity: tuple[int, int]
    size: int
    modified_ns: int


def stat_of(path: str | Path) -> FileState | None:
    try:
        # Each query of a live index or a key set pays for this, and pathlib takes twice as long.
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return FileState((found.st_dev, found.st_ino), found.st_size, found.st_mtime_ns)


class Stamps:
    """What some files were like at one moment, to tell later whether one has been written to."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._before = {path: stat_of(path) for path in paths}

    def overwritten(self) -> Path | None:
        """Finds a file that was written to. One that was deleted or replaced harms no mapping."""
        for path, before in self._before.items():
            now = stat_of(path)
            if before and now and now.identity == before.identity and now != before:
                return path
        return None


class MappedFile:
    """Reads a mapping from its start, as if it were an open file."""

    def __init__(self, data: memoryview) -> None:
        self.unread = data

    def read(self, size: int = -1) -> bytes:
        part = self.unread[: None if size < 0 else size]
        self.unread = self.unread[len(part) :]
        return part.tobytes()


class Files:
    """Mappings outlive their files, so pruning a version does not harm a process that uses it."""

    def __init__(
        self,
        folder: Path,
        expected: Mapping[str, Fingerprint] | None = None,
        on_disk: Iterable[str] = (),
    ) -> None:
        """Without `expected`, as in a build, files are mapped unchecked when first asked for."""
        self._folder, self._unchecked = folder, expected is None
        self._expected, self.on_disk = dict(expected or {}), frozenset(on_disk)
        self._states = {name: stat_of(folder / name) for name in self._expected}
        # All are mapped before any is read, since a compaction may soon remove their folder.
        self._maps = {
            name: mapped(folder / name, it["size"]) for name, it in self._expected.items()
        }
        for name, it in self._expected.items():
            _check(folder / name, self._maps[name], it)

    def are_still(
        self, folder: Path, expected: Mapping[str, Fingerprint], on_disk: Iterable[str] = ()
    ) -> bool:
        """Says whether that folder has links to these very files, which need no second check."""
        states = self._states.items()
        is_alike = expected == self._expected and self.on_disk == frozenset(on_disk)
        return is_alike and all(stat_of(f"{folder}/{a}") == b for a, b in states)

    def has(self, name: str) -> bool:
        return name in self._maps or (self._unchecked and (self._folder / name).exists())

    def mapped(self, name: str) -> MappedFile:
        if name not in self._maps:
            self._maps[name] = _map(self._folder / name)
        return MappedFile(self._maps[name])

    def array(self, name: str) -> NDArray[Any]:
        try:
            file: Any = self.mapped(name)
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            return np.frombuffer(file.unread, dtype).reshape(shape)
        except ValueError:
            # `numpy.save` says nothing if the disk fills during its last block.
            raise OSError(f"{name} was cut short") from None

    def optional(self, name: str) -> NDArray[Any] | None:
        return self.array(name) if self.has(name) else None


def _map(path: Path) -> memoryview:
    """Maps a file. The mapping holds no descriptor, and ends with the last array in it."""
    with path.open("rb") as file:
        if not (size := os.fstat(file.fileno()).st_size):
            raise ValueError(f"{path} is empty")
        start = _libc.mmap(_ffi.NULL, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if start == _MAP_FAILED:
            raise OSError(_ffi.errno, os.strerror(_ffi.errno), str(path))
    unmap = _libc.munmap
    owner = _ffi.gc(start, lambda it: unmap(it, size))
    # A search reads rows from all over a file, and large pages save it up to a fifth of its time.
    if hasattr(mmap, "MADV_HUGEPAGE"):
        _libc.madvise(start, size, mmap.MADV_HUGEPAGE)
    return memoryview(_ffi.buffer(owner, size)).toreadonly()


def mapped(path: Path, size: int | None = None) -> memoryview:
    """Maps a published file, and checks its size if that is given, but not its checksum."""
    try:
        if size not in (None, found := path.stat().st_size):
            raise damaged(path, f"has {found:,} bytes, not the {size:,} published")
        return _map(path)
    except FileNotFoundError:
        raise damaged(path, "is missing") from None
    except ValueError:
        raise damaged(path, "was emptied while it was being opened") from None
    except OSError as error:
        raise DamagedIndexError(f"Cannot read {path}: {error.strerror}.") from None


def _check(path: Path, data: memoryview, expected: Fingerprint) -> None:
    # Reading through the mapping also warms it, so the first queries take no page faults.
    digest = xxhash.xxh3_64()
    # Unlike the one-call form, this lets other threads run, so a server answers meanwhile.
    digest.update(data)
    if digest.hexdigest() != expected["xxh3"]:
        raise damaged(path, "is damaged: its checksum differs from the one published")
