"""word2vec's binary format: a `count dim` line, then a key, a space and float32s for each row.

fastText's files list their vocabulary in records of the same kind.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from tonari._core.items import MAX_KEY_BYTES
from tonari_sources.errors import SourceError, Tally, counted, quoted, wrong_row_count
from tonari_sources.reader import CHUNK_VALUES, Chunk, Chunks, ReadJob, check_shape
from tonari_sources.streams import open_bytes

HEADER = re.compile(rb"[ \t]*(\d{1,30})[ \t]+(\d{1,30})[ \t\r]*\n")
ESCAPED_NOTE = "Escaped the bytes that do not decode in the keys of {}"
_BLOCK = 2**20


def read_word2vec_binary(path: Path, reading: ReadJob) -> Chunks:
    with open_bytes(path) as stream:
        header = HEADER.fullmatch(stream.readline(80))
        if not header:
            raise SourceError(
                f"{path.name} does not start with word2vec's `count dim` line. Check --format."
            )
        claimed, dimensions = map(int, header.groups())
        check_shape(path.name, claimed, dimensions)
        records = Records(stream, reading)
        rows = records.read(b" ", 4 * dimensions)
        wanted = islice(rows, reading.rows_to_read(claimed))
        while batch := [
            (records.decode(key), data) for key, data in islice(wanted, CHUNK_VALUES // dimensions)
        ]:
            keys, values = zip(*batch, strict=True)
            yield Chunk(keys, np.frombuffer(b"".join(values), "<f4").reshape(-1, dimensions))
        records.note_escapes()
        if records.count == reading.limit and records.count < claimed:
            return
        found = records.count + sum(1 for _ in rows)
        if records.unread().strip():
            raise SourceError(
                f"{path.name} is truncated or damaged: its header says {counted(claimed, 'row')}, "
                f"and it ends inside record {found + 1}. Copy or export it again."
            )
        if found != claimed:
            raise wrong_row_count(path.name, claimed, found)


class Records:
    """Reads records from a stream, through a buffer that one key cannot make grow."""

    def __init__(self, stream: IO[bytes], reading: ReadJob) -> None:
        self._stream, self._name, self._reading = stream, reading.name, reading
        self._buffer, self._position = b"", 0
        self._escaped = Tally()
        self.count = 0

    def read(self, terminator: bytes, size: int) -> Iterator[tuple[bytes, bytes]]:
        """Each raw key with the `size` bytes that follow it, until the stream ends."""
        while True:
            self._fill(MAX_KEY_BYTES + 2 + size)
            buffer, start = self._buffer, self._position
            # The C word2vec ends each record with a newline, and gensim does not.
            if terminator == b" " and buffer.startswith(b"\n", start):
                start += 1
            end = buffer.find(terminator, start, start + MAX_KEY_BYTES + 1)
            if end < 0 and len(buffer) - start > MAX_KEY_BYTES:
                raise SourceError(
                    f"{self._name}, record {self.count + 1}: the key is longer than the limit of "
                    f"{MAX_KEY_BYTES:,} bytes. The file is damaged, or needs another --format."
                )
            if end < 0 or end + 1 + size > len(buffer):
                return
            self._position = end + 1 + size
            self.count += 1
            yield buffer[start:end], buffer[end + 1 : self._position]

    def decode(self, raw: bytes) -> str:
        """The key of the record just read."""
        encoding = self._reading.encoding or "utf-8"
        try:
            return raw.decode(encoding)
        except UnicodeError as error:
            if not self._reading.escape_bad_keys:
                raise SourceError(
                    f"{self._name}, record {self.count}: the key {quoted(raw)} is not valid "
                    f"{encoding}. If it was cut in the middle of a character, --escape-bad-keys "
                    "accepts it; if the keys have another encoding, name it with --encoding."
                ) from error
        # Escapes, unlike a replacement character, keep different keys different.
        key = raw.decode(encoding, "backslashreplace")
        self._escaped.add([key])
        return key

    def unread(self) -> bytes:
        """What has left the stream but belongs to no record yet."""
        return self._buffer[self._position :]

    def note_escapes(self) -> None:
        self._reading.note(*self._escaped.notes(ESCAPED_NOTE))

    def _fill(self, size: int) -> None:
        if len(self._buffer) - self._position < size and (more := self._stream.read(_BLOCK)):
            self._buffer, self._position = self.unread() + more, 0
