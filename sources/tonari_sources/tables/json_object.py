"""One JSON object, of each key to its vector."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson
import numpy as np
import pyarrow as pa

from tonari_sources.errors import SourceError, quoted
from tonari_sources.reader import CHUNK_VALUES, Chunks, ReadJob, batched
from tonari_sources.streams import open_text
from tonari_sources.tables.vector_tables import VectorRows

_NUMBERS = {float, int, type(None)}
# A row with no vector takes as much room as the others, once it is filled in.
_MAX_CHUNK_ROWS = 1_024


def read_json_object(path: Path, reading: ReadJob) -> Chunks:
    rows = VectorRows(reading, place="key {key}")
    pairs = islice(_pairs(path, reading.encoding), reading.limit)
    checked = ((key, _vector(value, key, path.name)) for key, value in pairs)
    for batch in batched(checked, CHUNK_VALUES, lambda it: len(it[1]), _MAX_CHUNK_ROWS):
        keys, vectors = zip(*batch, strict=True)
        yield rows.of_lists(keys, pa.array(vectors, pa.list_(pa.float64())))


def _vector(value: Any, key: str, name: str) -> Any:
    if value is None or (isinstance(value, list) and _NUMBERS.issuperset(map(type, value))):
        # NumPy reads None as NaN.
        return np.array(value or (), np.float64)
    raise SourceError(
        f"{name}, key {quoted(key)}: the value is not a list of numbers. Correct it. For an object "
        "on each line, pass --format jsonl."
    )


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
