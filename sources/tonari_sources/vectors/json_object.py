"""One JSON object, of each key to its vector."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson
import numpy as np

from tonari_sources.errors import SourceError, quoted
from tonari_sources.reader import CHUNK_VALUES, Chunk, Chunks, Findings, ReadOptions, check_shape
from tonari_sources.streams import open_text

_NUMBERS = {float, int, type(None)}


def read_json_object(path: Path, options: ReadOptions, findings: Findings) -> Chunks:
    rows: list[tuple[str, Any]] = []
    dimensions = 0
    for key, vector in islice(_pairs(path, options.encoding), options.limit):
        place = f"{path.name}, key {quoted(key)}"
        if vector is None or vector == []:
            if not options.drop_invalid:
                raise SourceError(
                    f"{place}: there is no vector. Correct it, or pass --drop-invalid to drop "
                    "such rows."
                )
        elif not isinstance(vector, list) or not _NUMBERS.issuperset(map(type, vector)):
            raise SourceError(
                f"{place}: the value is not a list of numbers. Correct it. For an object on each "
                "line, pass --format jsonl."
            )
        elif len(vector) != (dimensions := dimensions or len(vector)):
            raise SourceError(
                f"{place}: {len(vector)} numbers, where the first row has {dimensions}. "
                "Correct or remove it."
            )
        rows.append((key, vector))
        if len(rows) * dimensions >= CHUNK_VALUES:
            yield _chunk(rows, dimensions, path.name)
            rows = []
    if rows:
        yield _chunk(rows, dimensions or 1, path.name)


def _chunk(rows: list[tuple[str, Any]], dimensions: int, name: str) -> Chunk:
    check_shape(name, 0, dimensions)
    # NumPy reads None as NaN.
    vectors = np.array([vector or [None] * dimensions for _, vector in rows], np.float64)
    return Chunk([key for key, _ in rows], vectors)


def _pairs(path: Path, encoding: str | None) -> Iterator[tuple[str, Any]]:
    with open_text(path, encoding) as text:
        # ijson takes UTF-8, with no byte-order mark.
        stream = SimpleNamespace(read=lambda size: text.read(size).encode())
        if text.read(1) != "\ufeff":
            text.seek(0)
        try:
            yield from ijson.kvitems(stream, "", use_float=True)
        except (ijson.JSONError, OverflowError) as error:
            cause = quoted(str(error).partition("\n")[0])
            raise SourceError(
                f"{path.name} is truncated, or not valid JSON: {cause}. Copy it again. JSON has no "
                "NaN: write null in its place."
            ) from error
