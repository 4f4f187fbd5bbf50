"""The log in a backup: pieces of consecutive records, which later backups keep and add to."""

import struct
from collections.abc import Iterator

from tonari_builder.backups.blobs import Blobs, size_of
from tonari_builder.backups.catalogue import LogPiece
from tonari_index.changes.log.records import Head, Record
from tonari_index.dumps.chain import chained, check_end, decoded
from tonari_index.dumps.dump import Dump, LogEntry

# A piece that the log has been trimmed into is copied again, so it must be small.
PIECE_BYTES = 256 << 10
# Each backup adds a short piece. Past this many, they are packed into full ones.
MAX_SHORT_PIECES = 200
_FRAME = struct.Struct("<QdI")
"""Comes before each record: its start, its time and its size."""


def save_log(blobs: Blobs, dump: Dump, head: Head, earlier: list[LogPiece]) -> list[LogPiece]:
    """Stores the log from its first record to `head`, but for what `earlier` pieces hold."""
    kept = {it.start: it for it in _still_valid(dump, head, earlier) if blobs.has(it.blob)}
    pieces: list[LogPiece] = []
    position, stamp = head.trimmed, None
    while position < head.position:
        if position in kept:
            pieces.append(kept[position])
        else:
            end = min((it for it in kept if it > position), default=head.position)
            pieces += _pack(blobs, chained(dump.entries, position, stamp, end))
        _, _, position, stamp = pieces[-1]
    if pieces:
        check_end(head, position, stamp)
    return pieces


def entries_in(data: bytes) -> list[LogEntry]:
    entries, at = [], 0
    while at < len(data):
        start, time, size = _FRAME.unpack_from(data, at)
        at += _FRAME.size + size
        entries.append(LogEntry(start, time, data[at - size : at]))
    return entries


def _still_valid(dump: Dump, head: Head, earlier: list[LogPiece]) -> list[LogPiece]:
    """Stamps are random, so if the log goes on from the last piece, it holds the others too."""
    if not earlier or not head.trimmed < (last := earlier[-1]).end <= head.position:
        return []
    following = dump.entries(last.end) if last.end < head.position else []
    if (decoded(following[0].data, last.end).follows if following else head.stamp) != last.stamp:
        return []
    valid = [it for it in earlier if it.start >= head.trimmed]
    full = [it for it in valid if size_of(it.blob) >= PIECE_BYTES]
    return full if len(valid) - len(full) > MAX_SHORT_PIECES else valid


def _pack(blobs: Blobs, records: Iterator[tuple[LogEntry, Record]]) -> Iterator[LogPiece]:
    while True:
        data, last = bytearray(), None
        for entry, last in records:  # noqa: B007
            data += _FRAME.pack(entry.start, entry.time, len(entry.data)) + entry.data
            if len(data) >= PIECE_BYTES:
                break
        if not last:
            return
        start = _FRAME.unpack_from(data)[0]
        yield LogPiece(blobs.add_bytes(bytes(data)), start, last.end, last.stamp)
