"""The files of one version, in memory or left on disk, and checked before anything parses them."""

import functools
import mmap
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypedDict

import cffi
import numpy as np
import xxhash
from numpy.typing import NDArray

from tonari.errors import DamagedIndexError
from tonari_index.format.on_disk import (
    Descriptor,
    DiskArray,
    Sums,
    npy_header,
    read_through,
    read_whole,
)
from tonari_index.native import kernel

REMEDY = "Copy the index again, rebuild it, or run `tonari rollback`."
# Linux caches a file in large pages if it is written in large parts.
WRITTEN_AT_ONCE = 32 << 20

SUMS = ".sums"
"""With this added to its name, a file has the checksums of another's blocks."""
DIFFERS = "is damaged: its checksum differs from the one published"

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


def damaged(path: Path | str, fault: str) -> DamagedIndexError:
    return DamagedIndexError(f"{path} {fault}. {REMEDY}")


def fingerprint(path: Path) -> Fingerprint:
    return {"size": path.stat().st_size, "xxh3": read_through(Descriptor.of(path), False)[0]}


def write_sums(path: Path) -> Fingerprint:
    """Writes the sums of a file's blocks beside it. Returns that file's fingerprint."""
    digest, sums = read_through(Descriptor.of(path))
    # Sums that lie there may be linked to another version's.
    (own := Path(f"{path}{SUMS}")).unlink(missing_ok=True)
    own.write_bytes(sums.tobytes())
    return {"size": path.stat().st_size, "xxh3": digest}


def check_file(path: Path, expected: Fingerprint) -> None:
    """Reads a published file through, in little memory."""
    with _reading(path):
        if read_through(_opened(path, expected["size"]), False)[0] != expected["xxh3"]:
            raise damaged(path, DIFFERS)


def write_array(path: Path, count: int, parts: Iterable[NDArray[Any]]) -> None:
    """Writes a matrix of `count` rows, which is never whole in memory."""
    # Written, not mapped: a full disk must be an error, not a signal.
    with path.open("wb", WRITTEN_AT_ONCE) as file:
        for part in parts:
            if not file.tell():
                file.write(npy_header(part.dtype, (count, part.shape[1])))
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
    """It outlives its files, so pruning a version does not harm a process that uses it."""

    def __init__(
        self,
        folder: Path,
        expected: Mapping[str, Fingerprint] | None = None,
        on_disk: Collection[str] = (),
    ) -> None:
        """Without `expected`, as in a build, files are opened unchecked when first asked for.

        Those that stay `on_disk` are neither read nor checked until they are asked for.
        """
        self._folder, self._unchecked, self.on_disk = folder, expected is None, frozenset(on_disk)
        self._expected = dict(expected or {})
        self._states = {name: stat_of(folder / name) for name in self._expected}
        self._maps: dict[str, memoryview] = {}
        self._copies: dict[str, memoryview] = {}
        self._descriptors: dict[str, Descriptor] = {}
        self._disk_arrays: dict[str, DiskArray] = {}
        # All are opened before any is read, since a compaction may soon remove their folder.
        for name, it in self._expected.items():
            if name in self.on_disk:
                self._descriptors[name] = _opened(folder / name, it["size"])
            else:
                self._maps[name] = mapped(folder / name, it["size"])
        for name, data in self._maps.items():
            _check(folder / name, data, self._expected[name])

    def are_still(
        self, folder: Path, expected: Mapping[str, Fingerprint], on_disk: Iterable[str] = ()
    ) -> bool:
        """Says whether that folder has links to these very files, which need no second check."""
        states = self._states.items()
        is_alike = expected == self._expected and self.on_disk == frozenset(on_disk)
        return is_alike and all(stat_of(f"{folder}/{a}") == b for a, b in states)

    def has(self, name: str) -> bool:
        return name in self._expected or (self._unchecked and (self._folder / name).exists())

    def mapped(self, name: str) -> MappedFile:
        """Brings the whole file into memory, even if it was to stay on disk."""
        if name in self._descriptors:
            return MappedFile(self._copy_of(name))
        if name not in self._maps:
            self._maps[name] = _map(self._descriptor(name))
        return MappedFile(self._maps[name])

    def rows(self, name: str) -> NDArray[Any] | DiskArray:
        """Gives an array of which a few rows at a time are wanted, so that it may stay on disk."""
        if name not in self.on_disk:
            return self.array(name)
        if name not in self._disk_arrays:
            fail = functools.partial(_fail_to_read, self._folder / name)
            self._disk_arrays[name] = DiskArray(self._descriptor(name), self._sums(name), fail)
        return self._disk_arrays[name]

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

    def release(self) -> None:
        """Takes the mapped pages out of this process's memory. They return when they are read."""
        for data in list(self._maps.values()):
            _libc.madvise(_ffi.from_buffer(data), len(data), mmap.MADV_DONTNEED)

    def check_again(self) -> None:
        """Checks the mapped files, whose pages may have been read from disk again since."""
        for name in self._maps.keys() & self._expected.keys():
            _check(self._folder / name, self._maps[name], self._expected[name])

    def _copy_of(self, name: str) -> memoryview:
        """Where memory is short, a mapping's pages would be dropped and read again unchecked."""
        if name not in self._copies:
            file, path = self._descriptors[name], self._folder / name
            with _reading(path):
                data = read_whole(file)
            _check(path, data, self._expected[name])
            self._copies[name] = data
        return self._copies[name]

    def _descriptor(self, name: str) -> Descriptor:
        is_open = name in self._descriptors
        return self._descriptors[name] if is_open else Descriptor.of(self._folder / name)

    def _sums(self, name: str) -> Sums | None:
        if name not in self._expected:
            return None
        if name + SUMS in self._expected:
            return np.frombuffer(self.mapped(name + SUMS).unread, np.uint32)
        with _reading(path := self._folder / name):
            digest, sums = read_through(self._descriptor(name))
        if digest != self._expected[name]["xxh3"]:
            raise damaged(path, DIFFERS)
        return sums


def _map(file: Descriptor) -> memoryview:
    """Maps a file. The mapping holds no descriptor, and ends with the last array in it."""
    if not (size := file.size):
        raise ValueError("The file is empty")
    start = _libc.mmap(_ffi.NULL, size, mmap.PROT_READ, mmap.MAP_SHARED, file, 0)
    if start == _MAP_FAILED:
        raise OSError(_ffi.errno, os.strerror(_ffi.errno))
    unmap = _libc.munmap
    owner = _ffi.gc(start, lambda it: unmap(it, size))
    # A search reads rows from all over a file, and large pages save it up to a fifth of its time.
    if hasattr(mmap, "MADV_HUGEPAGE"):
        _libc.madvise(start, size, mmap.MADV_HUGEPAGE)
    return memoryview(_ffi.buffer(owner, size)).toreadonly()


def mapped(path: Path, size: int | None = None) -> memoryview:
    """Maps a published file, and checks its size if that is given, but not its checksum."""
    with _reading(path):
        return _map(_opened(path, size))


def _opened(path: Path, size: int | None) -> Descriptor:
    with _reading(path):
        file = Descriptor.of(path)
    if size not in (None, file.size):
        raise damaged(path, f"has {file.size:,} bytes, not the {size:,} published")
    return file


def _fail_to_read(path: Path, error: int) -> NoReturn:
    if error == kernel.native.FILE_DAMAGED:
        raise damaged(path, DIFFERS)
    raise DamagedIndexError(f"Cannot read {path}: {os.strerror(error)}.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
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
        raise damaged(path, DIFFERS)
