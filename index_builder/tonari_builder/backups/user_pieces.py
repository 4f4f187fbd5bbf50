"""Recorded events and forgotten users in a backup: pieces of users, in the order of their digests.

No piece corrects another, so whatever a `forget` has erased is in none that a later backup names.
"""

import heapq
import struct
import zlib
from collections.abc import Iterator
from itertools import groupby

from tonari_builder.backups.blobs import Blobs
from tonari_builder.backups.catalogue import UserPieces
from tonari_index.dumps.dump import Dumper, load_users

PIECE_BYTES = 256 << 10
_FRAME = struct.Struct("<16sII")
"""Comes before each history: its user's digest, how often they were forgotten, and its size."""


def save_users(
    blobs: Blobs, histories: Iterator[tuple[str, bytes]], marks: dict[str, int]
) -> UserPieces:
    """Stores the pieces that the backup lacks, and names them all."""
    pieces, piece, users = [], bytearray(), 0
    merged = heapq.merge(histories, ((it, b"") for it in sorted(marks)))
    for user, found in groupby(merged, lambda it: it[0]):
        history, users = b"".join(it for _, it in found), users + 1
        piece += _FRAME.pack(bytes.fromhex(user), marks.get(user, 0), len(history)) + history
        # Each user alone decides whether a piece ends there, so a change leaves the others alike.
        if int(user[-8:], 16) % PIECE_BYTES < _FRAME.size + len(history):
            pieces.append(blobs.add_bytes(zlib.compress(piece, 1)))
            piece.clear()
    if piece:
        pieces.append(blobs.add_bytes(zlib.compress(piece, 1)))
    return UserPieces(tuple(pieces), users, sum(marks.values()))


def load_pieces(dumper: Dumper, blobs: Blobs, saved: UserPieces, known: dict[str, int]) -> int:
    """Loads the users, but forgets those whose `known` marks are later. Says how many those are."""
    later = dict(known)
    for piece in saved.blobs:
        histories, marks = [], {}
        for user, forgets, history in _users_in(zlib.decompress(blobs.read(piece))):
            if later.get(user, 0) > forgets:
                continue
            later.pop(user, None)
            if history:
                histories.append((user, history))
            if forgets:
                marks[user] = forgets
        load_users(dumper, iter(histories), marks)
    load_users(dumper, iter(()), later)
    return len(later)


def _users_in(data: bytes) -> Iterator[tuple[str, int, bytes]]:
    at = 0
    while at < len(data):
        digest, forgets, size = _FRAME.unpack_from(data, at)
        at += _FRAME.size + size
        yield digest.hex(), forgets, data[at - size : at]
