"""The column of a term that favours some texts or tags: terms.h's `Labels`.

It serves every query on its attribute, whichever values that favours.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari_index.format import bitmaps
from tonari_index.native.kernel import Listing, Rows, Struct

# Python gives no text this hash.
NO_LABEL = -1


class Labelled(NamedTuple):
    """The labels of some rows, by their hashes. No row has one twice."""

    owners: Rows
    """Which of the rows has each label. These ascend."""
    hashes: NDArray[np.int64]
    row_count: int
    """How many rows there are."""

    def of(self, chosen: NDArray[np.intp]) -> "Labelled":
        """Gives those of some of the rows, in that order."""
        numbers = np.full(self.row_count, -1, np.int32)
        numbers[chosen] = np.arange(len(chosen))
        kept = np.flatnonzero((owners := numbers[self.owners]) >= 0)
        kept = kept[np.argsort(owners[kept], kind="stable")]
        return Labelled(owners[kept], self.hashes[kept], len(chosen))


class Places(NamedTuple):
    """Where a segment's rows lie in its lists."""

    of_rows: Rows
    """Each row has two, of which either may be -1."""
    listing: Listing

    def lists_of(self, places: Rows) -> Rows:
        filled = np.flatnonzero(self.listing.sizes).astype(np.int32)
        filled = filled[np.argsort(self.listing.starts[filled])]
        return filled[self.listing.starts[filled].searchsorted(places, "right") - 1]


def labels_column(labelled: Labelled, places: Places | None) -> Struct:
    """`labelled` has all the rows of a segment."""
    runs = _runs(labelled.hashes, labelled.owners, places)
    return Struct("Labels", **_by_row(labelled), **runs, row_count=labelled.row_count)


def changed_labels(column: Struct, rows: Rows, labelled: Labelled, places: Places | None) -> Struct:
    """Lays new labels over a column, and copies none of its own. A row's last ones count.

    A layer takes in any below it that is not twice as large, so there are few.
    """
    while "below" in (top := column.fields) and top["row_count"] <= 2 * len(rows):
        earlier, column = _labelled(column), top["below"]
        rows = np.concatenate([top["rows"], rows])
        labelled = Labelled(
            np.concatenate([earlier.owners, labelled.owners + earlier.row_count]),
            np.concatenate([earlier.hashes, labelled.hashes]),
            len(rows),
        )
    rows, from_end = np.unique(rows[::-1].astype(np.int32), return_index=True)
    labelled, bottom = labelled.of(labelled.row_count - 1 - from_end), column
    while "below" in bottom.fields:
        bottom = bottom.fields["below"]
    return Struct(
        "Labels",
        **_by_row(labelled),
        **_runs(labelled.hashes, rows[labelled.owners], places),
        row_count=len(rows),
        rows=rows,
        changed=bitmaps.of_rows(rows, bottom.fields["row_count"]),
        below=column,
    )


def _by_row(labelled: Labelled) -> dict[str, NDArray[np.int64]]:
    owners, hashes, count = labelled
    if (owners[1:] == owners[:-1]).any():
        return {"labels": hashes, "starts": owners.searchsorted(np.arange(count + 1))}
    labels = np.full(count, NO_LABEL, np.int64)
    labels[owners] = hashes
    return {"labels": labels}


def _labelled(layer: Struct) -> Labelled:
    labels, count = layer.fields["labels"], layer.fields["row_count"]
    sizes = np.diff(layer.fields["starts"]) if "starts" in layer.fields else labels != NO_LABEL
    owners = np.arange(count, dtype=np.int32).repeat(sizes)
    return Labelled(owners, labels[labels != NO_LABEL], count)


def _runs(hashes: NDArray[np.int64], rows: Rows, places: Places | None) -> dict[str, object]:
    """Sorts the rows and their places by label, and cuts the places into a run for each list."""
    if places is None:
        return {}
    distinct, numbers = np.unique(hashes, return_inverse=True)
    holders, own = np.sort(numbers << 32 | rows), places.of_rows[rows]
    first_holders = np.append(0, np.bincount(numbers).cumsum()).astype(np.int32)
    pairs = (numbers[:, None] << 32 | own)[own >= 0]
    pairs.sort()
    numbers, own = pairs >> 32, pairs.astype(np.int32)
    lists = places.lists_of(own)
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1) | np.diff(lists, prepend=-1))
    return {
        "distinct": distinct,
        "distinct_count": len(distinct),
        "first_runs": numbers[firsts].searchsorted(np.arange(len(distinct) + 1)).astype(np.int32),
        "run_lists": lists[firsts],
        "run_starts": np.append(firsts, len(own)).astype(np.int32),
        "places": own,
        "first_holders": first_holders,
        "holders": holders.astype(np.int32),
    }
