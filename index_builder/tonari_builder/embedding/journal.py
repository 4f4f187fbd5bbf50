"""The vectors that a build has so far: its own, an interrupted build's, and the last version's.

A text is known by a digest of it and of the model, so no vector passes from one model to another.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tonari._core.values import Floats
from tonari.errors import TonariError
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files, check_file
from tonari_index.format.layout import EMBEDDED, files_in
from tonari_index.format.units import NORMS, matrix_file, stored_form
from tonari_index.search.metrics import METRICS
from tonari_sources.reader import spans

Digests: TypeAlias = NDArray[np.bytes_]

DIGEST = "S16"
RECEIPT = np.dtype([("text", DIGEST), ("vector", "<u8"), ("is_cut", "?")])
"""An entry of `EMBEDDED`. By the vector's digest, its row is found wherever a merge has put it."""


class Journal:
    """A file that only grows. Each record has a checksum, since a crash may leave any behind."""

    def __init__(self, file: IO[bytes], model: bytes, dimensions: int, texts: Digests) -> None:
        """`texts` are those that are wanted, sorted and distinct. The file is open to append."""
        fields = [("text", DIGEST), ("is_cut", "<u4"), ("vector", "<f4", dimensions)]
        self._record = np.dtype([*fields, ("checksum", "<u8")])
        self._file, self._start, self.texts, self.count = file, len(model), texts, 0
        self._places = np.full(len(texts), -1)
        if os.pread(file.fileno(), len(model), 0) != model:
            file.truncate(0)
            file.write(model)
            file.flush()
        whole = (os.fstat(file.fileno()).st_size - self._start) // self._record.itemsize
        file.truncate(self._offset(whole))
        for span in spans(whole, dimensions):
            records = self._read(span.start, span.stop - span.start)
            self._note(records, _checksums(records) == records["checksum"])

    def lacking(self) -> NDArray[np.bool_]:
        """Marks those of `texts` that have no vector yet."""
        return self._places < 0

    def add(self, texts: Digests, vectors: Floats, is_cut: NDArray[np.bool_]) -> None:
        records = np.zeros(len(texts), self._record)
        records["text"], records["vector"], records["is_cut"] = texts, vectors, is_cut
        records["checksum"] = _checksums(records)
        self._file.write(records.tobytes())
        self._file.flush()
        self._note(records, np.ones(len(records), np.bool_))

    def get(self, texts: Digests) -> tuple[Floats, NDArray[np.bool_]]:
        places = self._places[self.texts.searchsorted(texts)].tolist()
        records = np.concatenate([self._read(it, 1) for it in places])
        return np.ascontiguousarray(records["vector"]), records["is_cut"] > 0

    def _offset(self, place: int) -> int:
        return self._start + place * self._record.itemsize

    def _read(self, place: int, count: int) -> NDArray[Any]:
        data = os.pread(self._file.fileno(), count * self._record.itemsize, self._offset(place))
        return np.frombuffer(data, self._record)

    def _note(self, records: NDArray[Any], is_sound: NDArray[np.bool_]) -> None:
        at, is_wanted = _find(self.texts, records["text"])
        own = np.flatnonzero(is_wanted & is_sound)
        self._places[at[own]] = self.count + own
        self.count += len(records)


def _checksums(records: NDArray[Any]) -> NDArray[np.uint64]:
    rows = records.view(np.uint8).reshape(len(records), records.itemsize)
    return np.array([xxh3_64_intdigest(it[:-8].data) for it in rows], np.uint64)


def _find(among: NDArray[Any], wanted: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Gives places in a sorted array, which is not empty, and marks those that are right."""
    at = among.searchsorted(wanted).clip(max=len(among) - 1)
    return at, among[at] == wanted


def vector_digests(vectors: Floats, as_given: bool) -> NDArray[np.uint64]:
    """Gives the digests of vectors in the form that an index will store."""
    return _stored_digests(*stored_form(vectors, as_given), as_given)


def _stored_digests(rows: Floats, norms: NDArray[np.float64], as_given: bool) -> NDArray[np.uint64]:
    seeds = [0] * len(rows) if as_given else norms.view(np.uint64).tolist()
    return np.array(list(map(xxh3_64_intdigest, rows, seeds)), np.uint64)


def take_over(journal: Journal, directory: Directory) -> None:
    """Adds the wanted vectors that the current version still holds just as its build made them."""

    def take(version: str) -> None:
        for texts, vectors, is_cut in _reusable(directory, version, journal):
            journal.add(texts, vectors, is_cut)

    # Building again is the cure for a damaged index.
    with suppress(TonariError):
        directory.with_current(take)


def _reusable(
    directory: Directory, version: str, journal: Journal
) -> Iterator[tuple[Digests, Floats, NDArray[np.bool_]]]:
    manifest = directory.manifest(version)
    if EMBEDDED not in manifest.files or not journal.lacking().any():
        return
    check_file((folder := directory.fetch(version)) / EMBEDDED, manifest.files[EMBEDDED])
    receipts = np.array(Files((folder / EMBEDDED).parent).array(Path(EMBEDDED).name))
    receipts = receipts[_find(journal.texts[journal.lacking()], receipts["text"])[1]]
    if not len(receipts := receipts[receipts["vector"].argsort()]):
        return
    digests, as_given = receipts["vector"].copy(), METRICS[manifest.metric].is_distance
    matrix = matrix_file(as_given)
    for shard in range(len(manifest.shards)) or [None]:
        place, listed = files_in(folder, manifest.files, shard)
        wanted = {name: it for name, it in listed.items() if name.startswith((NORMS, matrix))}
        files = Files(place, wanted, on_disk=[matrix])
        rows, norms = files.rows(matrix), files.array(NORMS)
        for span in spans(len(norms), manifest.dimensions):
            stored = rows[np.arange(span.start, span.stop)]
            own = _stored_digests(stored, norms[span], as_given)
            # Texts that differ only in what the model ignores have one vector.
            firsts, ends = digests.searchsorted(own), digests.searchsorted(own, "right")
            owners = np.arange(len(own)).repeat(sizes := ends - firsts)
            found = receipts[np.arange(len(owners)) + (ends - sizes.cumsum())[owners]]
            vectors = stored if as_given else stored * norms[span, None]
            yield found["text"], vectors[owners].astype(np.float32), found["is_cut"]
