"""The calls that read one version without a search."""

from collections.abc import Sequence

import numpy as np

from tonari._core import calls
from tonari._core.request import Request
from tonari._core.values import Floats, Term
from tonari.errors import UnknownVersionError, quote, unknown_keys
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys
from tonari_index.native.kernel import Rows
from tonari_index.search import inputs
from tonari_index.search.vectors import Vectors

ROWS_PER_SUM = 4_096


def unknown_version(asked: str, name: str, current: str) -> UnknownVersionError:
    return UnknownVersionError(
        f"Version {quote(asked)} of {quote(name)} is not open. The current one is {current}."
    )


class Lookups:
    def __init__(self, name: str, version: str, files: Files) -> None:
        self.name, self.version = name, version
        self.keys = ItemKeys(files, "keys")
        self.vectors = Vectors(files)

    def look_up(self, call: calls.LookUp) -> calls.Found:
        self._check_version(call.version)
        rows, _ = self.keys.find(call.keys)
        known = rows[rows >= 0]
        wanted = known[:0] if call.keys_only else known
        unit, norms = self.vectors.unit[wanted], self.vectors.norms[wanted]
        return calls.Found(rows, self.keys.spell(known), unit, norms, self.version)

    def average(self, call: calls.Average) -> calls.Means:
        self._check_version(call.version)
        means = np.zeros((len(call.lists), self.vectors.dimensions), np.float32)
        counts = np.zeros(len(call.lists), np.int32)
        for at, keys in enumerate(call.lists):
            rows, _ = self.keys.find(keys)
            rows = rows[rows >= 0]
            counts[at], total = len(rows), np.zeros(self.vectors.dimensions)
            for start in range(0, len(rows), ROWS_PER_SUM):
                some = rows[start : start + ROWS_PER_SUM]
                lengths = self.vectors.norms[some] if call.original_lengths else np.ones(len(some))
                total += lengths @ self.vectors.unit[some]
            means[at] = total / max(len(rows), 1)
        return calls.Means(means, counts, self.version)

    def score(self, call: calls.Score) -> calls.Scored:
        self._check_version(call.version)
        vector, _ = self._direction(call.term)
        rows = self._every_row() if call.keys is None else self._known(call.keys)
        return calls.Scored(self.vectors.score(vector, rows))

    def find_closer(self, call: calls.FindCloser) -> calls.Closer:
        self._check_version(call.version)
        vector, own = self._direction(call.term)
        scores = self.vectors.score(vector, self._every_row())
        bound = scores[self._known([call.than])[0]] if isinstance(call.than, str) else call.than
        closer = (scores > bound) & (self.vectors.norms > 0)
        closer[own] = False
        rows = np.flatnonzero(closer).astype(np.int32)
        return calls.Closer(len(rows), [] if call.count_only else self.keys.spell(rows))

    def list_keys(self, call: calls.ListKeys) -> calls.Listed:
        self._check_version(call.version)
        start, end = self._rows_before(call.start), self._rows_before(call.start + call.limit)
        return calls.Listed(self.keys.spell(np.arange(start, end, dtype=np.int32)), self.version)

    def _rows_before(self, source_row: int) -> int:
        return min(source_row, int(self.vectors.count))

    def _every_row(self) -> Rows:
        return np.arange(self.vectors.count, dtype=np.int32)

    def _check_version(self, asked: str) -> None:
        if asked and asked != self.version:
            raise unknown_version(asked, self.name, self.version)

    def _known(self, keys: Sequence[str]) -> Rows:
        rows, unknown = self.keys.find(keys)
        if unknown:
            raise unknown_keys([keys[at] for at in np.flatnonzero(rows < 0).tolist()])
        return rows

    def _gather(self, request: Request, rows: Rows) -> inputs.Inputs:
        known = rows >= 0
        rows = rows[known]
        unit, norms = self.vectors.unit.take(rows, axis=0), self.vectors.norms.take(rows)
        return inputs.gather(request, known.tolist(), unit, norms)

    def _direction(self, term: Term) -> tuple[Floats, Rows]:
        request = Request([term], [], 0)
        rows = self._known(inputs.input_keys(request))
        return inputs.directions(self._gather(request, rows), "mean")[0], rows
