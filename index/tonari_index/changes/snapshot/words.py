"""The keywords' documents of a live index: those of its files, and then those of its tail."""

from collections.abc import Callable, Sequence

import numpy as np

from tonari_index.changes.snapshot.entries import Marks
from tonari_index.changes.snapshot.sealed import Layer
from tonari_index.format import bitmaps
from tonari_index.native.kernel import Bitmap
from tonari_index.text.documents import Documents, Reader, WordLayer

# A router may ask for a position that is a few writes behind.
KEPT_STATES = 8


def stacked_documents(first: Documents, layers: Sequence[Layer]) -> Documents:
    documents = first
    for layer in layers:
        own = WordLayer(layer.postings, layer.reworded) if layer.postings else None
        documents = documents.changed(np.concatenate([layer.deleted, layer.reworded]), own)
    return documents.with_tallies()


class WordTail:
    """Splits a write's texts when a query first needs them, so that writes do not wait for it."""

    def __init__(self, stored: Callable[[], Documents]) -> None:
        self.rows = Marks()
        """The rows that were added, deleted or given other texts."""
        self._stored = stored
        self._states: dict[int, Documents] = {}
        """By how many of those rows they have. It is replaced, as other threads may be reading."""

    def at(self, position: int, read: Reader, alive: Bitmap) -> Documents:
        """`read` and `alive` are as of that position."""
        count, states = len(rows := self.rows.at(position)), self._states
        if count in states:
            return states[count]
        since = max((it for it in states if it < count), default=0)
        # In the order of their first change, which is the same from any earlier state.
        rows = rows[since:][np.sort(np.unique(rows[since:], return_index=True)[1])]
        living = rows[bitmaps.holds(alive, rows) > 0]
        documents = (states[since] if since else self._stored()).rewritten(rows, living, read)
        self._states = {it: states[it] for it in sorted(states)[-KEPT_STATES:]} | {count: documents}
        return documents
