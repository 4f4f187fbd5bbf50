"""A snapshot's search: of the files, less their changed rows, and of the slots."""

import functools
from collections.abc import Sequence

import numpy as np

from tonari._core.values import MAX_ROWS
from tonari.errors import TonariError
from tonari_index.changes.snapshot.attributes import LiveAttributes
from tonari_index.changes.snapshot.rows import LiveVectors
from tonari_index.format import bitmaps
from tonari_index.native.kernel import Eligible, Page
from tonari_index.search.planner import Planner
from tonari_index.search.scoring import Scorer
from tonari_index.search.searcher import Ranked, Search, Searcher


class LiveSearcher:
    """`Searches`. To the lists a deleted row is an excluded one, and the slots are scanned."""

    def __init__(
        self, stored: Searcher, vectors: LiveVectors, attributes: LiveAttributes, is_whole: bool
    ) -> None:
        """`is_whole` says that no row of the files has changed."""
        self._vectors, self._unchanged = vectors, None if is_whole else vectors.unchanged
        scorer = stored.scorer.with_terms(functools.partial(attributes.term, stored.scorer))
        self._stored = Searcher(scorer, stored.by_cosine, stored.by_dot)
        numbers, scan = (
            functools.partial(attributes.numbers_of, vectors.slot_rows),
            Planner(vectors.slots),
        )
        self.slots = Searcher(Scorer(vectors.slots, numbers), scan, scan)

    def find(self, search: Search) -> Ranked:
        return self._with_slots(search, self._stored.find(self._of_files(search)))

    def find_all(self, searches: Sequence[Search]) -> list[Ranked | TonariError]:
        answers = self._stored.find_all(list(map(self._of_files, searches)))
        for at, (search, found) in enumerate(zip(searches, answers, strict=True)):
            try:
                if isinstance(found, Ranked):
                    answers[at] = self._with_slots(search, found)
            except TonariError as error:
                answers[at] = error.with_traceback(None)
        return answers

    def _of_files(self, search: Search) -> Search:
        request, query, (bitmap, masked, limit, _), dot = search
        limit = min(limit, count := self._vectors.stored.count)
        if self._unchanged is not None:
            bitmap = self._unchanged if bitmap is None else bitmap & self._unchanged
        about = limit if bitmap is None else bitmaps.size(bitmap, limit)
        if query.row >= 0 and not self._vectors.are_stored(np.array([query.row])).item():
            query = query._replace(row=-1)
        return Search(request, query, Eligible(bitmap, masked[masked < count], limit, about), dot)

    def _of_slots(self, eligible: Eligible) -> Eligible:
        vectors, count = self._vectors, self._vectors.slots.count
        bitmap = vectors.current
        if eligible.bitmap is not None:
            bitmap = bitmap & bitmaps.of_mask(bitmaps.holds(eligible.bitmap, vectors.slot_rows) > 0)
        if eligible.limit < vectors.count:
            bitmap = bitmap & bitmaps.of_mask(vectors.slot_rows < eligible.limit)
        masked = vectors.slots_of(eligible.masked)
        return Eligible(bitmap, masked[masked >= 0], count, bitmaps.size(bitmap, count))

    def _with_slots(self, search: Search, stored: Ranked) -> Ranked:
        topn, more = search.request.topn, 1
        if not (topn and self._vectors.slots.count):
            return stored
        eligible = self._of_slots(search.eligible)
        while True:
            request = search.request._replace(topn=min(topn + more, MAX_ROWS))
            own = self.slots.find(Search(request, search.query, eligible, search.dot))
            # Slots are not in the order of their rows, so all that tie for last are needed.
            scores = own.page.scores
            if len(scores) < topn + more or scores[-1] < scores[topn - 1]:
                break
            more *= 8
        rows = np.concatenate([stored.page.rows, self._vectors.slot_rows[own.page.rows]])
        scores = np.concatenate([stored.page.scores, scores])
        best = np.lexsort((rows, -scores))[:topn]
        similarities = np.concatenate([stored.similarities, own.similarities])
        return Ranked(Page(rows[best], scores[best]), stored.plan, similarities[best])
