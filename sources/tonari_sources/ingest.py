"""Stream a source to disk, keeping only its keys and attributes in memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.items import MAX_KEY_BYTES
from tonari_index.format.files import WRITTEN_AT_ONCE
from tonari_index.format.on_disk import npy_header
from tonari_index.format.units import MAX_LENGTH, NORMS, matrix_file, stored_form
from tonari_sources.errors import SourceError, Tally, quoted
from tonari_sources.formats import open_source
from tonari_sources.reader import Chunk, ReadOptions


@dataclass(frozen=True, kw_only=True)
class Ingested:
    """What a source held, besides the vectors that are now on disk."""

    keys: list[str]
    """There is a distinct key for each row of `vectors.npy`."""
    dimensions: int
    source: str
    """The file's name, or a description of the object."""
    format: str
    notes: tuple[str, ...]
    """There is a sentence for each thing that was dropped or is worth knowing."""
    attributes: dict[str, NDArray[Any]]
    aliases: list[tuple[str, str]]
    """Each pairs an alias with its target. A target need not be among the keys."""


class Extent(NamedTuple):
    """How large a source is, as far as is known while it is read."""

    rows: int
    is_whole: bool
    """If not, the `rows` are only those that have been read."""
    dimensions: int
    key_bytes: float
    """The mean length of the keys so far."""


def ingest(
    source: object,
    options: ReadOptions,
    folder: Path,
    progress: Callable[[int], None] = lambda rows: None,
    zeros: str = "which no query returns",
    as_given: bool = False,
    check: Callable[[Extent], None] = lambda read: None,
) -> Ingested:
    """Write `vectors.npy` (float32 unit rows) and `norms.npy` (float64) into `folder`.

    `source` is what `open_source` takes. A row of zeros stays as it is, with the
    norm 0, and `zeros` ends the note on such rows. After a SourceError the files are not usable.
    With `as_given`, the rows go unscaled into `points.npy`, and zeros are a row like any other.
    `check` is called after each chunk, and may refuse a source that is too large.
    """
    opened = open_source(source, options)
    rows = _Intake(opened.name, options.drop_invalid, as_given)
    with (
        closing(opened.chunks) as chunks,
        (folder / matrix_file(as_given)).open("wb", WRITTEN_AT_ONCE) as vectors_file,
        (folder / NORMS).open("wb") as norms_file,
    ):
        for chunk in chunks:
            vectors, norms = rows.admit(chunk)
            # A chunk of which nothing is kept may not have known the dimension.
            if len(vectors):
                dimensions = vectors.shape[1]
                _append(vectors_file, vectors, len(rows.keys))
                _append(norms_file, norms, len(rows.keys))
                total, key_bytes = opened.findings.rows, rows.key_bytes / rows.read
                check(Extent(total or rows.read, bool(total), dimensions, key_bytes))
            progress(rows.read)
    rows.check_usable()
    if as_given and (untrained := opened.findings.untrained):
        raise SourceError(
            f"The model never trained {untrained:,} of its rows, which a search by distance would "
            f"return. Save the others as a .npy file, and pass their keys with --keys."
        )
    keys = list(rows.keys)
    attributes = {name: np.concatenate(parts) for name, parts in rows.attributes.items()}
    if opened.findings.key_attributes:
        attributes |= opened.findings.key_attributes(keys)
    stopped = [f"Stopped at --limit {rows.read}."] if rows.read == options.limit else []
    return Ingested(
        keys=keys,
        dimensions=dimensions,
        source=opened.name,
        format=opened.format,
        notes=(
            *stopped,
            *opened.findings.notes,
            *rows.notes("which lie at the origin" if as_given else zeros),
        ),
        attributes=attributes,
        aliases=opened.findings.aliases,
    )


def check_rows(name: str, before: int, chunk: Chunk, drop_invalid: bool) -> None:
    """Raises what `ingest` would, for rows that are about to lose their place in the source."""
    rows = _Intake(name, drop_invalid)
    rows.read = before
    rows.check_keys(chunk.keys)
    if not drop_invalid and (invalid := ~np.isfinite(chunk.vectors).all(axis=1)).any():
        rows.reject_invalid(chunk.keys, invalid)


class _Intake:
    """Decides which rows enter the index, and keeps account of the others."""

    def __init__(self, name: str, drop_invalid: bool, as_given: bool = False) -> None:
        self._name, self._drop_invalid, self._as_given = name, drop_invalid, as_given
        self._invalid, self._repeated, self._zero = Tally(), Tally(), Tally()
        self.keys: dict[str, None] = {}
        self.attributes: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self.read = self.key_bytes = 0

    def admit(self, chunk: Chunk) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        self.check_keys(chunk.keys)
        vectors, norms = stored_form(chunk.vectors, self._as_given)
        keep = np.isfinite(norms)
        if not keep.all():
            self.reject_invalid(chunk.keys, ~keep)
        for row, key in compress(enumerate(chunk.keys), keep.tolist()):
            if key in self.keys:
                keep[row] = False
                self._repeated.add([key])
            else:
                self.keys[key] = None
        self._zero.add(list(compress(chunk.keys, keep & (norms == 0))))
        if self._as_given and (too_long := keep & (norms > MAX_LENGTH)).any():
            key = chunk.keys[int(too_long.argmax())]
            raise SourceError(
                f"{self._name}: the vector of {quoted(key)} is longer than {MAX_LENGTH:g}, so its "
                f"scores would be past float32's range. Scale the vectors."
            )
        for name, values in chunk.attributes.items():
            self.attributes[name].append(values[keep])
        self.read += len(chunk.keys)
        self.key_bytes += len("".join(chunk.keys).encode())
        return (vectors, norms) if keep.all() else (vectors[keep], norms[keep])

    def check_usable(self) -> None:
        if not self.read:
            raise SourceError(f"{self._name} holds no rows, so there is nothing to index.")
        if len(self.keys) == (0 if self._as_given else self._zero.count):
            invalid = ", or holds NaN or infinity" if self._invalid.count else ""
            raise SourceError(
                f"Every row of {self._name} is all zeros{invalid}, so there is nothing to index. "
                "Check that the model was trained."
            )

    def notes(self, zeros: str) -> list[str]:
        return [
            *self._repeated.notes("Dropped {} with a duplicate key, keeping the first of each"),
            *self._invalid.notes("Dropped {} holding NaN or infinity"),
            *self._zero.notes("Kept {} of zeros, " + zeros),
        ]

    def reject_invalid(self, keys: Sequence[str], invalid: NDArray[np.bool_]) -> None:
        first = int(invalid.argmax())
        if not self._drop_invalid:
            raise SourceError(
                f"{self._name}, row {self.read + first + 1}: the vector of "
                f"{quoted(keys[first])} holds NaN or infinity. "
                "Correct it, or pass --drop-invalid to drop such rows."
            )
        self._invalid.add(list(compress(keys, invalid)))

    def check_keys(self, keys: Sequence[str]) -> None:
        for row, key in enumerate(keys, self.read + 1):
            try:
                if len(key.encode()) <= MAX_KEY_BYTES:
                    continue
                fault = f"is longer than the limit of {MAX_KEY_BYTES:,} bytes"
            except UnicodeEncodeError:
                fault = "holds a lone surrogate, which UTF-8 cannot encode"
            raise SourceError(f"{self._name}, row {row}: the key {quoted(key)} {fault}. Rename it.")


def _append(file: IO[bytes], rows: NDArray[Any], total: int) -> None:
    """Add rows to a `.npy` file. `total` counts them with the earlier ones."""
    file.seek(0)
    file.write(npy_header(rows.dtype, (total, *rows.shape[1:])))
    file.seek(0, 2)
    file.write(rows.data)
