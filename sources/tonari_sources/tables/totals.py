"""Refuse a spreadsheet's row of totals, which would otherwise become an item."""

from typing import Any

import numpy as np

from tonari_sources.errors import SourceError
from tonari_sources.reader import Chunks, quoted

_NAMES = {"total", "totals", "grand total", "sum"}
# A spreadsheet saves rounded values, and a row of means may follow the totals.
_TOLERANCE = 0.05
# In a small table, (1, 1) may well follow (1, 0) and (0, 1).
_MIN_ROWS_IF_UNNAMED = 10


def refusing_totals(chunks: Chunks, name: str) -> Chunks:
    """Looks at the rows that are named like totals, and at the last row in any language."""
    count, sums, suspects, last = 0, np.zeros(1), dict[str, Any](), dict[str, Any]()
    for chunk in chunks:
        keys, vectors = chunk.keys, chunk.vectors
        with np.errstate(all="ignore"):
            sums = sums + vectors.sum(axis=0, dtype=np.float64, where=np.isfinite(vectors))
        named = (at for at, key in enumerate(keys) if key.strip().casefold() in _NAMES)
        suspects |= {keys[at]: vectors[at].astype(np.float64) for at in named}
        count, last = count + len(keys), {keys[-1]: vectors[-1].astype(np.float64)}
        yield chunk
    for key, row in (suspects | last if count >= _MIN_ROWS_IF_UNNAMED else suspects).items():
        with np.errstate(all="ignore"):
            is_sum = np.linalg.norm(sums - 2 * row) < _TOLERANCE * np.linalg.norm(row) < np.inf
        if is_sum and count > 2:
            raise SourceError(
                f"{name}: the row {quoted(key)} holds the sums of the other rows. Remove it. If "
                f"it is an item after all, save the vectors as a .npy file, and pass --keys."
            )
