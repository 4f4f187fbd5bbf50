"""The objects under one address."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tonari_index.storage import forks
from tonari_index.storage.address import spelled
from tonari_index.storage.faults import ConflictError, MissingObjectError
from tonari_index.storage.requests import PART_BYTES, PARTS_AT_ONCE, ObjectInfo, Requests

ABSENT = ""
"""The tag of an object that does not exist."""


class Bucket:
    """Names are paths from the address, and an empty one is the address itself.

    It pickles, threads may share it, and a forked child may go on using it. Its faults are
    `BucketError`s. Unless it `is_patient`, it gives up on a request within seconds.
    """

    def __init__(self, address: str | os.PathLike[str], is_patient: bool = True) -> None:
        self.address = spelled(address)
        self._requests = Requests(self.address, is_patient)

    def info(self, name: str = "") -> ObjectInfo:
        """A bucket that does not exist passes for a missing object here, unlike in a read."""
        return forks.call(self._requests.head, name)

    def is_object(self) -> bool:
        """Says whether the address is that of a file. An empty object may only mark a folder."""
        with suppress(MissingObjectError):
            return self.address.count("/") > 2 and self.info().size > 0
        return False

    def listing(self, folder: str = "") -> list[ObjectInfo]:
        """Lists every object in a folder, at any depth, by name."""
        return sorted(forks.call(self._requests.listing, folder))

    def read(self, name: str = "") -> tuple[bytes, ObjectInfo]:
        """Reads a small object whole."""
        return forks.call(self._requests.get, name, None, "")

    def read_range(self, name: str, start: int, end: int, tag: str = "") -> bytes:
        """With a `tag`, it raises `ConflictError` if the object has been replaced."""
        return forks.call(self._requests.get, name, (start, end), tag)[0] if start < end else b""

    def parts(self, name: str = "") -> Iterator[bytes]:
        """Reads an object of any size in order, by a few requests at once, each retried alone."""
        try:
            data, info = forks.call(self._requests.get, name, (0, PART_BYTES), "")
        except ConflictError:
            # An empty object has no range.
            data, info = self.read(name)
        starts = range(len(data), info.size, PART_BYTES)
        yield data
        with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            asked = deque[Future[bytes]]()
            for at in starts:
                asked.append(pool.submit(self.read_range, name, at, at + PART_BYTES, info.tag))
                if len(asked) == PARTS_AT_ONCE:
                    yield asked.popleft().result()
            while asked:
                yield asked.popleft().result()

    def download(self, name: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self.parts(name))

    def write(self, name: str, data: bytes, if_tag: str | None = None) -> str:
        """Writes a small object, and gives its new tag.

        With `if_tag`, which may be `ABSENT`, it raises `ConflictError` unless the object has that.
        """
        try:
            return forks.call(self._requests.put, name, data, if_tag)
        except ConflictError:
            # If only the answer was lost, the next try was refused by this very write.
            with suppress(MissingObjectError):
                found, info = self.read(name)
                if found == data:
                    return info.tag
            raise

    def upload(self, name: str, path: Path) -> None:
        """Writes a file of any size. The object appears whole, or not at all."""
        forks.call(self._requests.upload, name, path.absolute(), path.stat().st_size)

    def upload_parts(self, name: str, parts: Iterable[bytes | memoryview], size: int = 0) -> None:
        """Does the same for a stream. One of over 70 GB must give its `size`, roughly."""
        if forks.is_forked:
            with tempfile.NamedTemporaryFile() as file:
                file.writelines(parts)
                file.flush()
                return self.upload(name, Path(file.name))
        faults: list[BaseException] = []

        def watched() -> Iterator[bytes | memoryview]:
            try:
                yield from parts
            except BaseException as error:
                faults.append(error)
                raise

        try:
            return self._requests.upload(name, watched(), size)
        except Exception as error:
            # The stream's own fault is none of the bucket's.
            raise next(iter(faults), error) from None

    def delete(self, names: Sequence[str]) -> None:
        """Those that do not exist are no error."""
        try:
            if names:
                forks.call(self._requests.delete, names)
        except MissingObjectError:
            # Google and Azure stop at the first of those.
            for name in names if len(names) > 1 else ():
                self.delete([name])


def for_each_file(transfer: Callable[[str], None], sizes: Mapping[str, int]) -> None:
    """Transfers small files a few at once, and then large ones singly, as those go in parts."""
    pool = ThreadPoolExecutor(PARTS_AT_ONCE)
    try:
        deque(pool.map(transfer, [name for name, it in sizes.items() if it <= PART_BYTES]), 0)
    finally:
        pool.shutdown(cancel_futures=True)
    for name, size in sizes.items():
        if size > PART_BYTES:
            transfer(name)
