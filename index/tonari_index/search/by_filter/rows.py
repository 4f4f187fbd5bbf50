"""The items of a snapshot that pass a filter, with no search."""

import numpy as np

from tonari._core.where import Where
from tonari_index.format import bitmaps
from tonari_index.format.attributes.columns import Mask
from tonari_index.native.kernel import Rows
from tonari_index.search.snapshot import AnySnapshot

# A page is looked for in so many rows at first, and then in twice as many each time.
FIRST_STRETCH = 4_096


def passing(snapshot: AnySnapshot, where: Where) -> Mask:
    """Marks each row that holds an item that passes."""
    bitmap, items = snapshot.attributes.passing(where), snapshot.items
    living = items.living()
    return bitmaps.to_mask(bitmap if living is None else bitmap & living, items.vectors.count)


def first_rows(mask: Mask, start: int, limit: int) -> Rows:
    """Finds the first `limit` marked rows from `start` on, without listing all the later ones."""
    stretch = max(limit, FIRST_STRETCH)
    while start + stretch < len(mask) and np.count_nonzero(mask[start:][:stretch]) < limit:
        stretch *= 2
    return (start + np.flatnonzero(mask[start:][:stretch])[:limit]).astype(np.int32)
