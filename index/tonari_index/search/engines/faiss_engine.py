"""The search through FAISS's own API: over-fetch behind an `IDSelector`, widen, re-rank exactly.

It visits the lists in the kernel's order and trusts an estimate as far as the kernel does, so it
is also the kernel's readable reference. It stops by a plainer rule, which needs no calibration.
"""

import copy
import math
from typing import NamedTuple

import numpy as np

from tonari._core.values import MAX_ROWS, Floats
from tonari_index.format.manifest import StopRule
from tonari_index.native.kernel import Listing, Page, Probe, Rows, Scores, Scoring, weigh_rows
from tonari_index.search.eligible import are_eligible
from tonari_index.search.engines.faiss_lists import FaissLists, ListNumbers, Selector
from tonari_index.search.vectors import Matrix, Vectors, best_rows

# Each later round scans as many lists as all the rounds before it.
FIRST_ROUND = 16
# Fewer rows than this say too little about a query, so smaller pages are searched as this.
SMALLEST_PAGE = 10
# The leaders are the rows with the best estimates. The search stops after a round that brought
# hardly any: fewer than this share of the misses that the recall target allows.
LEADERS_PER_RESULT, LATE_PER_MISS = 4, 0.5
# A round fetches this many rows for each leader, and this many times more if that was too few.
FETCHED_PER_LEADER, DEEPER = 2, 4
# The errors of one or two subspaces have tails this many s.d. longer than a bell curve's.
LONG_TAILS = 4
# In scattered rows scored. Fetching a long page through FAISS costs far more than the kernel's.
COST_PER_RESULT = 80
# Enough rows to tell a depth of 5% from one of 10%.
SAMPLED = 512
# As in native/scoring.h.
HIGHEST_COSINE, BONUS_ROUNDING = 1.0001, 1e-6


class FaissEngine:
    """An `Engine` for a recall `target`. Of the kernel's `rule` it takes only the margin."""

    name = "faiss"

    def __init__(self, lists: FaissLists, vectors: Vectors, target: float, rule: StopRule) -> None:
        self.lists, self.vectors, self.target, self.rule = lists, vectors, target, rule
        self.list_count, self.list_of_row = lists.count, lists.list_of_each_row(vectors.count)
        self.centroids = Matrix(lists.centroids())
        self._sample = np.random.default_rng(0).integers(0, vectors.count, SAMPLED, np.int32)

    def listing(self, dot: bool) -> Listing:
        rows, sizes = self.lists.listing()
        return Listing(rows, (sizes.cumsum() - sizes).astype(np.int32), sizes)

    def under(self, rule: StopRule) -> "FaissEngine":
        other = copy.copy(self)
        other.rule = rule
        return other

    def search(self, probe: Probe, most_rescored: int, deepest: int) -> Page | None:
        if not probe.topn:
            return Page(np.empty(0, np.int32), np.empty(0, np.float32))
        if (probe.topn - SMALLEST_PAGE) * COST_PER_RESULT > most_rescored:
            return None
        if deepest < self.vectors.count and self._depth(probe) > deepest:
            return None
        search = _Widening(self, probe)
        return search.rerank(most_rescored) if search.widen(most_rescored) else None

    def _depth(self, probe: Probe) -> float:
        """How many rows score above every eligible one. FAISS shows none, so a sample tells."""
        _, scores = self.vectors.weigh(probe, self._sample)
        best = scores[are_eligible(probe.eligible, self._sample)].max(initial=-np.inf)
        return float(np.mean(scores > best) * self.vectors.count)


class _Cut(NamedTuple):
    """Lists of which FAISS gave only the best `fetched` rows, down to the estimate `lowest`."""

    lists: ListNumbers
    fetched: int
    lowest: float


class _Widening:
    """One search: the candidates fetched so far, and the page that they make."""

    def __init__(self, engine: FaissEngine, probe: Probe) -> None:
        self._engine, self._lists, self._probe = engine, engine.lists, probe
        turned = self._lists.turned(probe.vector)
        self._centroid_scores = engine.centroids.times(turned)
        self._selector = Selector(probe.eligible, engine.vectors.count)
        # Codes shrink what they stand for, so the query is stretched to match.
        self._stretched = turned * self._lists.code_gains
        noise, self._concentration = _noise(turned, self._lists)
        margin = engine.rule.stricter(probe.strictness).margin
        self._doubts = np.float32(margin * noise) * self._lists.noises
        self._wanted = max(probe.topn, SMALLEST_PAGE)
        self._rows, self._estimates = np.empty(0, np.int32), np.empty(0, np.float32)
        self._is_scored = np.zeros(engine.vectors.count, np.bool_)
        self._page, self._rescored = Page(self._rows, self._estimates), 0
        self._cuts: list[_Cut] = []

    def widen(self, budget: int) -> bool:
        """Scans the nearest lists left, round by round, until more would add little.

        False if it had to fetch more rows than `budget`, where a scan is cheaper.
        """
        late_share = LATE_PER_MISS * (1 - self._engine.target) / self._probe.strictness
        leaders = max(LEADERS_PER_RESULT * self._wanted, round(1 / late_share))
        left, scanned, scoring = np.flatnonzero(self._lists.sizes), 0, self._probe.scoring
        # Along one subspace the estimates level off, so the first lists seem to hold the best.
        blind = self._concentration**2 >= late_share
        settled = False
        while len(left):
            if scoring and len(self._rows) > budget:
                return False
            levels = self._levels(left)
            if scoring and self._line > -math.inf:
                left, levels = left[levels <= HIGHEST_COSINE], levels[levels <= HIGHEST_COSINE]
            distances = (levels - self._centroid_scores[left]) / self._lists.spreads[left]
            if not len(left) or (settled and not blind and distances.min() >= 0):
                break
            size = min(max(scanned, FIRST_ROUND), len(left))
            left, earlier = left[np.argpartition(distances, size - 1)], len(self._rows)
            # FAISS ranks by the cosine alone, so under any other score it must give every row.
            self._fetch(left[:size], MAX_ROWS if scoring else FETCHED_PER_LEADER * leaders)
            left, scanned = left[size:], scanned + size
            best = np.argsort(-self._weighed(self._estimates), kind="stable")[:leaders]
            self._rescore(self._rows[best[: LEADERS_PER_RESULT * self._wanted]])
            late = int(np.count_nonzero(best >= earlier)) + leaders - len(best)
            settled = late + 1 <= round(late_share * leaders)
        return True

    def rerank(self, budget: int) -> Page | None:
        """Scores every candidate that could belong on the page, fetching any that were cut off."""
        while True:
            doubts = self._doubts[self._engine.list_of_row[self._rows]]
            hopes = self._weighed(self._estimates + doubts)
            hopeful = self._rows[(hopes >= self._line) & ~self._is_scored[self._rows]]
            if self._rescored + len(hopeful) > budget:
                return None
            self._rescore(hopeful)
            if not self._fetch_deeper():
                break
        # FAISS never gives a row with the lowest estimate that a round can have, so only a scan
        # can say that a page is short.
        topn, (rows, scores) = self._probe.topn, self._page
        return Page(rows[:topn], scores[:topn]) if len(rows) >= topn else None

    @property
    def _line(self) -> float:
        """The true score that a newcomer to the page must reach."""
        scores = self._page.scores
        return float(scores[-1]) if len(scores) == self._wanted else -math.inf

    def _weighed(self, cosines: Floats) -> Scores:
        """The candidates' scores, if they had these cosines."""
        scoring = self._probe.scoring
        return weigh_rows(scoring, self._rows, cosines)[1] if scoring else cosines

    def _levels(self, lists: ListNumbers) -> Scores:
        """The cosine that each list's most favoured row needs, to reach the page.

        Until there is a page, the best that a centroid offers stands in for it.
        """
        scoring, centres, line = self._probe.scoring, self._centroid_scores, self._line
        if scoring is None:
            return np.full(len(lists), line if line > -math.inf else centres.max(), np.float32)
        bonuses, shortest, longest = (it[lists] for it in _bounds(scoring, len(centres)))
        if line == -math.inf:
            line = (centres[lists] * scoring.up * longest + bonuses).max()
        gaps = line - bonuses
        return np.asarray(gaps / np.where(gaps < 0, scoring.down * shortest, scoring.up * longest))

    def _fetch(self, lists: ListNumbers, most: int) -> None:
        # One more than the lists hold shows that nothing was cut off.
        most = min(most, int(self._lists.sizes[lists].sum()) + 1)
        scores = self._centroid_scores[lists]
        rows, raw = self._lists.best_in(lists, scores, self._stretched, self._selector, most)
        if len(rows) == most:
            self._cuts.append(_Cut(lists, most, float(raw[-1])))
        estimates = self._unbiased(raw, self._engine.list_of_row[rows])
        self._rows = np.concatenate([self._rows, rows])
        self._estimates = np.concatenate([self._estimates, estimates])

    def _fetch_deeper(self) -> bool:
        """Scans again the lists that were cut off above the page's line. False if none was."""
        cuts, self._cuts, again = self._cuts, [], False
        for lists, fetched, lowest in cuts:
            unfinished = lists[self._unbiased(lowest, lists) + self._doubts[lists] >= self._line]
            if len(unfinished):
                self._fetch(unfinished, DEEPER * fetched)
                again = True
        return again

    def _unbiased(self, raw: Floats | float, lists: ListNumbers | Rows) -> Floats:
        """One codebook suits tight and wide lists differently, so each has a gain of its own."""
        centres = self._centroid_scores[lists]
        return np.asarray(centres + self._lists.list_gains[lists] * (raw - centres), np.float32)

    def _rescore(self, rows: Rows) -> None:
        # A list that was scanned again gave its best rows twice.
        rows = np.unique(rows[~self._is_scored[rows]])
        if len(rows):
            self._is_scored[rows], self._rescored = True, self._rescored + len(rows)
            _, scores = self._engine.vectors.weigh(self._probe, rows)
            self._page = best_rows(
                np.concatenate([self._page.rows, rows]),
                np.concatenate([self._page.scores, scores]),
                self._wanted,
            )


def _bounds(scoring: Scoring, lists: int) -> tuple[Scores, Scores, Scores]:
    """In each list: the highest bonus, rounded up, and the least and the greatest length."""
    bonuses, lengths = np.zeros(lists), scoring.lengths
    for term, weight in scoring.bonus.terms:
        most = np.float64(weight) * (term.highest if weight > 0 else term.lowest)
        bonuses += most + np.abs(most) * BONUS_ROUNDING
    ends = (lengths.lowest, lengths.highest) if lengths else np.ones((2, lists))
    return bonuses, np.asarray(ends[0], np.float64), np.asarray(ends[1], np.float64)


def _noise(query: Floats, lists: FaissLists) -> tuple[float, float]:
    """The s.d. of an estimate's error, and 1 over the number of subspaces that the query uses."""
    parts = (query * query * lists.code_errors).reshape(lists.subspaces, -1).sum(axis=1)
    variance = float(parts.sum())
    concentration = float(parts @ parts) / variance**2 if variance > 1e-15 else 0.0
    return (1 + LONG_TAILS * concentration**1.5) * math.sqrt(variance), concentration
