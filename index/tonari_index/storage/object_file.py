"""An object in a bucket, as a file that a library can seek in and read."""

import io
import os

from tonari_index.storage.bucket import Bucket
from tonari_index.storage.faults import BucketError

# A request for less would take about as long.
MIN_READ = 1 << 20


class ObjectFile(io.RawIOBase):
    """It reads the object as it was when it was opened, or fails, but never mixes two.

    A library may reword or swallow a fault of the bucket. Leaving a `with` raises it as it was.
    """

    def __init__(self, address: str | os.PathLike[str]) -> None:
        self._bucket = Bucket(address)
        self._info = self._bucket.info()
        self._position, self._held_from, self._held = 0, 0, b""
        self._fault: BucketError | None = None

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._fault:
            raise self._fault from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._info.size)[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, total = min(self._position, self._info.size), self._info.size
        self._position = end = total if size < 0 else min(start + size, total)
        if not self._held_from <= start <= end <= self._held_from + len(self._held):
            first = max(min(start, total - MIN_READ), 0)
            last = min(max(end, first + MIN_READ), total)
            try:
                self._held = self._bucket.read_range("", first, last, self._info.tag)
            except BucketError as error:
                self._fault = error
                raise
            self._held_from = first
        return self._held[start - self._held_from : end - self._held_from]
