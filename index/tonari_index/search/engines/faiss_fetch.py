"""The FAISS engine: a source of candidates that leaves the codes to FAISS's own API."""

import numpy as np

from tonari._core.values import Floats
from tonari_index.native.kernel import Rows
from tonari_index.search.engines.faiss_lists import FaissLists, Selector, second_ids_from

# A round first fetches this many rows, and this many times more for as long as that is too few.
FIRST_FETCHED, DEEPER = 128, 8
# In rows scored, this is the cost of a call, and of as many values besides; of each list and each
# row that FAISS reads; and of each row that it sorts.
CALL_ROWS, CALL_VALUES, PER_LIST, PER_ROW, PER_SORTED = 1_800, 120_000, 20, 0.25, 2
# Reading all the lists takes about this many calls.
CALLS_FOR_ALL = 10


class FaissFetch:
    """Answers the kernel's `Fetch`, which native/kernel.h describes. Threads may share one."""

    def __init__(self, lists: FaissLists, places: Rows, rows: int) -> None:
        """`places` are those of the entries, in the lists' order."""
        self._lists, (ids, sizes) = lists, lists.listing()
        self._bitmap_bytes = second_ids_from(rows) // 8 if ids.max() >= rows else 0
        self.call_cost = CALL_ROWS + CALL_VALUES / len(lists.code_gains)
        reading = PER_LIST * lists.count + PER_ROW * len(ids)
        self.cost_of_all = CALLS_FOR_ALL * self.call_cost + reading
        self._place_of, self._list_of = np.zeros((2, ids.max() + 1), np.int32)
        self._place_of[ids], self._list_of[ids] = places, np.arange(lists.count).repeat(sizes)

    def __call__(
        self, vector: bytes, numbers: bytes, floors: bytes, bitmap: bytes
    ) -> tuple[Rows, Floats, float]:
        """Gives the rows' places, their products, and what they cost to find."""
        lists = np.frombuffer(numbers, np.int32).astype(np.int64)
        selector = Selector(
            bitmap.ljust(self._bitmap_bytes, b"\0") * (2 if self._bitmap_bytes else 1)
        )
        # Codes shrink what they stand for, so the query is stretched to match.
        stretched = np.frombuffer(vector, np.float32) * self._lists.code_gains
        # One more than the lists hold shows that nothing was cut off.
        most = held = int(self._lists.sizes[lists].sum()) + 1
        # FAISS adds these to the products, so a row reaches its floor where it comes to 0.
        shifts, wanted = np.zeros(self._lists.count, np.float32), np.frombuffer(floors, np.float32)
        if wanted.min() > -np.inf:
            shifts[lists], most = -wanted, min(FIRST_FETCHED, held)
        cost = 0.0
        while True:
            cost += self.call_cost + PER_LIST * len(lists) + PER_ROW * held + PER_SORTED * most
            rows, sums = self._lists.best_in(lists, shifts[lists], stretched, selector, most)
            if len(rows) < most or most == held or sums[-1] < 0:
                return self._place_of[rows], sums - shifts[self._list_of[rows]], cost
            most = min(most * DEEPER, held)
