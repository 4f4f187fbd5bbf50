"""Which rows a query may return. Every kind of filter meets here."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tonari_index.format import bitmaps
from tonari_index.native import kernel
from tonari_index.native.kernel import Bitmap, Eligible, Rows

# Up to this many excluded rows, comparing each candidate with them beats filling a bitmap.
MAX_MASKED = 256

_NO_ROWS = np.empty(0, np.int32)


def eligible_rows(count: int, limit: int, excluded: Rows, filters: Sequence[Bitmap]) -> Eligible:
    """The rows below `limit` that are in all `filters` and not `excluded`."""
    if not filters and len(excluded) <= MAX_MASKED:
        return Eligible(None, excluded, limit, limit)
    bitmap = filters[0] if filters else bitmaps.full(count)
    for other in filters[1:]:
        bitmap = bitmap & other
    if len(excluded) > MAX_MASKED:
        # A lone filter may be a cached one, which other queries share.
        bitmap = bitmap.copy() if len(filters) == 1 else bitmap
        kernel.mark_rows(bitmap, excluded, False)
        excluded = _NO_ROWS
    return Eligible(bitmap, excluded, limit, bitmaps.size(bitmap, limit))


def are_eligible(eligible: Eligible, rows: Rows) -> NDArray[np.bool_]:
    passing = (rows < eligible.limit) & np.isin(rows, eligible.masked, invert=True)
    if eligible.bitmap is not None:
        passing &= eligible.bitmap.view(np.uint8)[rows >> 3] >> (rows & 7) & 1 > 0
    return passing


def list_rows(eligible: Eligible, norms: NDArray[np.float64]) -> Rows:
    mask = norms > 0
    mask[eligible.limit :] = False
    mask[eligible.masked[eligible.masked >= 0]] = False
    if eligible.bitmap is not None:
        mask &= bitmaps.to_mask(eligible.bitmap, len(mask))
    return np.flatnonzero(mask).astype(np.int32)
