"""fastText's `.bin` models, and the vectors that gensim composes for their vocabulary."""

import struct
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tonari_sources.errors import SourceError, require_gensim
from tonari_sources.npy import check_size
from tonari_sources.reader import Chunks, ReadJob, check_shape
from tonari_sources.streams import open_bytes, refusing_damage, unpacked
from tonari_sources.vectors.arrays import matrix_chunks
from tonari_sources.vectors.word2vec_binary import Records

MAGIC = struct.pack("<i", 793712314)
# dim, five training settings, loss, model, bucket, minn, maxn, two more training settings.
_SETTINGS = struct.Struct("<i20xiiiii12x")
# fastText's default is 6. Hashing a key costs the square of this for each of its characters.
MAX_NGRAM = 64


def is_fasttext(head: bytes) -> bool:
    if head.startswith(MAGIC):
        return True
    # The earliest files have no signature, but two of their settings are small enumerations.
    if len(head) < _SETTINGS.size:
        return False
    dimensions, loss, model, *_ = _SETTINGS.unpack_from(head)
    return bool(0 < dimensions < 2**16 and 1 <= loss <= 4 and 1 <= model <= 3)


def read_fasttext(path: Path, reading: ReadJob) -> Chunks:
    with refusing_damage(path, "a fastText model", struct.error), open_bytes(path) as stream:
        signed = stream.read(4) == MAGIC
        stream.seek(8 if signed else 0)
        dimensions, _, _, buckets, shortest, longest = _unpack(stream, _SETTINGS.format)
        entries, words, labels = _unpack(stream, "<iii8x")
        pruned = _unpack(stream, "<q")[0] if signed else -1
        if labels > 0 or pruned >= 0:
            raise SourceError(
                f"{path.name} is a supervised or quantised fastText model. Pass its .vec file."
            )
        check_shape(path.name, words, dimensions)
        if entries != words or buckets < 0 or min(shortest, longest) < 0:
            raise ValueError("its settings do not add up")
        if longest > MAX_NGRAM:
            raise SourceError(
                f"{path.name} uses n-grams of {longest:,} characters, and the limit is "
                f"{MAX_NGRAM}. Pass its .vec file."
            )
        records = Records(stream, reading)
        vocabulary = [
            (records.decode(key) if records.count <= reading.rows_to_read(words) else "", data[:8])
            for key, data in islice(records.read(b"\0", 9), words)
        ]
        offset = stream.tell() - len(records.unread())
        if len(vocabulary) < words or not words:
            raise ValueError("its vocabulary is incomplete")
    records.note_escapes()
    keys = [key for key, _ in vocabulary]
    counts = np.frombuffer(b"".join(count for _, count in vocabulary), "<i8")
    with unpacked(path) as plain:
        matrix = _map_matrix(plain, offset, signed, (words + buckets, dimensions))
        chunks = matrix_chunks(keys, matrix, {"count": counts}, reading)
        yield from with_ngrams(chunks, matrix[words:], shortest, longest)


def with_ngrams(chunks: Chunks, buckets: NDArray[Any], shortest: int, longest: int) -> Chunks:
    """Each word's vector is the mean of its own row and the buckets of its character n-grams."""
    gensim = require_gensim("gensim.models.fasttext", "A fastText model", "pass its .vec file")
    buckets = np.asarray(buckets)
    for chunk in chunks:
        vectors = np.array(chunk.vectors, np.float32)
        # Rows that come out as NaN or infinity are reported like any others.
        with np.errstate(all="ignore"):
            for vector, key in zip(vectors, chunk.keys if len(buckets) else (), strict=False):
                rows = gensim.ft_ngram_hashes(key, shortest, longest, len(buckets))
                vector[:] = np.vstack([vector, buckets[rows]]).sum(axis=0) / (len(rows) + 1)
        yield replace(chunk, vectors=vectors)


def _map_matrix(path: Path, offset: int, signed: bool, shape: tuple[int, int]) -> NDArray[Any]:
    with refusing_damage(path, "a fastText model", struct.error), path.open("rb") as file:
        file.seek(offset)
        if signed and _unpack(file, "?")[0]:
            raise SourceError(f"{path.name} is a quantised fastText model. Pass its .vec file.")
        if _unpack(file, "<qq") != shape:
            raise ValueError("its matrix has another shape than its header says")
        start = file.tell()
    check_size(path.name, path.stat().st_size, start + 4 * shape[0] * shape[1])
    return np.asarray(np.memmap(path, "<f4", "r", start, shape))


def _unpack(stream: IO[bytes], layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))
